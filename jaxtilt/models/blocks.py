"""Pieces that the convolutional models share."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax.typing import DTypeLike

from jaxtilt.core.devices import on_cpu
from jaxtilt.core.shapes import Images
from jaxtilt.cpu.linen import convolution
from jaxtilt.cpu.patches import Features


def standardize(images: Images, scale: float = 4) -> Features:
    """Pixels at about zero mean and, by default, unit spread, with a channel axis."""
    return (images.reshape(*images.shape[:3], -1) - 0.5) * scale


def compute_dtype(train: bool) -> DTypeLike:
    """bfloat16 while training on an accelerator. Weights, and all evaluation, stay in float32."""
    return jnp.bfloat16 if train and not on_cpu() else jnp.float32


def conv(features: int, size: int, train: bool, **options: Any) -> nn.Conv:
    """A square convolution with He initialisation, padded alike on all sides by default."""
    he = nn.initializers.variance_scaling(2, "fan_in", "normal")
    return nn.Conv(
        features,
        (size, size),
        conv_general_dilated=convolution(train),
        **{"kernel_init": he, "padding": size // 2, "dtype": compute_dtype(train), **options},
    )


def norm_relu(x: Features, train: bool, axis_name: str | None) -> Features:
    """BatchNorm and ReLU. `axis_name` shares the statistics across a ``pmap``."""
    norm = nn.BatchNorm(not train, momentum=0.9, dtype=compute_dtype(train), axis_name=axis_name)
    return nn.relu(norm(x))


def max_pool(x: Features) -> Features:
    """2×2 pooling, as a reshape: its gradient is much cheaper than a sliding window's."""
    count, rows, columns, channels = x.shape
    x = x[:, : rows // 2 * 2, : columns // 2 * 2]
    return x.reshape(count, rows // 2, 2, columns // 2, 2, channels).max((2, 4))
