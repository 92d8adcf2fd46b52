"""Convolutional models.

Each keeps its first convolution in float32, so that mixed precision cannot round away a signal
of a grey level or less.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jax.typing import DTypeLike

from jaxtilt.core.images import flatten
from jaxtilt.core.shapes import BatchLogits, Images
from jaxtilt.models.blocks import compute_dtype, conv, max_pool, norm_relu, standardize


class ConvNet(nn.Module):
    """Stages of convolutions and a 2×2 max pool, then dense layers.

    The default layers are those of Carlini and Wagner's (2017) MNIST network. With `carlini` it
    also has their inputs, in [-0.5, 0.5], and Keras's Glorot initialisation; without, inputs four
    times as large and He's. Madry et al.'s (2018) layers are
    ``channels=(32, 64), hidden=(1024,), repeats=1, kernel=5, padding="SAME", dropout=0``.
    """

    classes: int = 10
    channels: Sequence[int] = (32, 64)
    hidden: Sequence[int] = (200, 200)
    repeats: int = 2
    kernel: int = 3
    padding: str = "VALID"
    dropout: float = 0.5
    carlini: bool = False

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> BatchLogits:
        x = standardize(images, 1) if self.carlini else standardize(images)
        dtype: DTypeLike = jnp.float32
        init: dict[str, Any] = (
            {"kernel_init": nn.initializers.glorot_uniform()} if self.carlini else {}
        )
        options = {"padding": self.padding, **init}
        for width in self.channels:
            for _ in range(self.repeats):
                x = nn.relu(conv(width, self.kernel, train, dtype=dtype, **options)(x))
                dtype = compute_dtype(train)
            x = max_pool(x)
        if not x.size:
            raise ValueError(f"images of shape {images.shape[1:]} are too small for this ConvNet")
        x = flatten(x)
        for depth, width in enumerate(self.hidden):
            x = nn.relu(nn.Dense(width, dtype=dtype, **init)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x) if depth == 0 else x
        return nn.Dense(self.classes, **init)(x)


class WideResNet(nn.Module):
    """WRN-`depth`-`width` (Zagoruyko and Komodakis 2016), with pre-activation blocks."""

    classes: int = 10
    depth: int = 16
    width: int = 8
    axis_name: str | None = None

    def __post_init__(self) -> None:
        if self.depth < 10 or self.depth % 6 != 4:
            raise ValueError(f"a WRN's depth must be 10, 16, 22, 28, ...; got {self.depth}")
        super().__post_init__()

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> BatchLogits:
        layer = partial(conv, train=train, use_bias=False)
        x = layer(16, 3, dtype=jnp.float32)(standardize(images)).astype(compute_dtype(train))
        for group in range(3):
            features = 16 * self.width * 2**group
            for block in range((self.depth - 4) // 6):
                stride = 2 if group and not block else 1
                y = norm_relu(x, train, self.axis_name)
                if x.shape[-1] != features:
                    x = layer(features, 1)(lax.slice(y, (0,) * 4, y.shape, (1, stride, stride, 1)))
                y = norm_relu(layer(features, 3, strides=stride)(y), train, self.axis_name)
                x += layer(features, 3)(y)
        x = norm_relu(x, train, self.axis_name).mean((1, 2), dtype=jnp.float32)
        return nn.Dense(self.classes)(x)


class NetworkInNetwork(nn.Module):
    """Lin et al. (2013) with BatchNorm: three convolutions, each followed by two of 1×1."""

    classes: int = 10
    dropout: float = 0.5
    axis_name: str | None = None

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> BatchLogits:
        x = standardize(images)
        dtype: DTypeLike = jnp.float32
        stages = [(5, (192, 160, 96), nn.max_pool), (5, (192, 192, 192), nn.avg_pool)]
        for size, widths, pool in [*stages, (3, (192, 192), None)]:
            for index, width in enumerate(widths):
                x = conv(width, 1 if index else size, train, use_bias=False, dtype=dtype)(x)
                dtype = compute_dtype(train)
                x = norm_relu(x, train, self.axis_name)
            if pool is not None:
                x = nn.Dropout(self.dropout, deterministic=not train)(
                    pool(x, (3, 3), (2, 2), "SAME")
                )
        return nn.Dense(self.classes)(x.mean((1, 2), dtype=jnp.float32))
