"""Pieces that the convolutional models share."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxtilt.core.devices import on_cpu
from jaxtilt.cpu import winograd
from jaxtilt.cpu.convolution import convolve


def standardize(images: jax.Array, scale: float = 4) -> jax.Array:
    """Pixels at about zero mean and, by default, unit spread, with a channel axis."""
    return (images.reshape(*images.shape[:3], -1) - 0.5) * scale


def compute_dtype(train: bool) -> Any:
    """bfloat16 while training on an accelerator. Weights, and all evaluation, stay in float32."""
    return jnp.bfloat16 if train and not on_cpu() else jnp.float32


def conv(features: int, size: int, train: bool, **options: Any) -> nn.Conv:
    """A square convolution with He initialisation, padded alike on all sides by default."""
    he = nn.initializers.variance_scaling(2, "fan_in", "normal")
    return nn.Conv(
        features,
        (size, size),
        conv_general_dilated=partial(_convolve, train),
        **{"kernel_init": he, "padding": size // 2, "dtype": compute_dtype(train), **options},
    )


def norm_relu(x: jax.Array, train: bool, axis_name: str | None) -> jax.Array:
    """BatchNorm and ReLU. `axis_name` shares the statistics across a ``pmap``."""
    norm = nn.BatchNorm(not train, momentum=0.9, dtype=compute_dtype(train), axis_name=axis_name)
    return nn.relu(norm(x))


def max_pool(x: jax.Array) -> jax.Array:
    """2×2 pooling, as a reshape: its gradient is much cheaper than a sliding window's."""
    count, rows, columns, channels = x.shape
    x = x[:, : rows // 2 * 2, : columns // 2 * 2]
    return x.reshape(count, rows // 2, 2, columns // 2, 2, channels).max((2, 4))


def _convolve(
    train: bool, x: jax.Array, kernel: jax.Array, strides: Any, padding: Any, **_: Any
) -> jax.Array:
    # On a GPU, XLA crashes when it fuses a strided slice into this product.
    if on_cpu() and kernel.shape[:2] == tuple(strides) == (1, 1):
        return x @ kernel[0, 0]
    if train and on_cpu() and winograd.suits(x, kernel, strides, padding):
        return winograd.convolve(x, kernel)
    return convolve(x, kernel, strides, padding)
