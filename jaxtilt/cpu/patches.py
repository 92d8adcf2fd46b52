"""Copies of a convolution's windows, made in one pass and for a few images at a time."""

from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

Features: TypeAlias = Float[jax.Array, "batch rows columns channels"]
Kernel: TypeAlias = Float[jax.Array, "rows columns inputs outputs"]
Pairs: TypeAlias = Sequence[tuple[int, int]]

# Up to so many channels, selecting the zeros is twice as fast as multiplying; beyond, half.
MOST_SELECTED = 32
# With so few values in a window, as in a first layer, copying it out beats convolving.
SMALL_WINDOW = 80


def is_small(kernel: Kernel) -> bool:
    """Whether a convolution is fastest as a matrix product with its `patches`."""
    return kernel.shape[:2] == (1, 1) or kernel.size <= SMALL_WINDOW * kernel.shape[3]


def patches(
    x: Features, window: Sequence[int], strides: Sequence[int], padding: Pairs
) -> Float[jax.Array, "batch rows columns values"]:
    """Every window's values, in the order of an HWIO kernel."""
    if max(*window, *strides) == 1 and not np.any(padding):
        return x

    def copy(images: Features) -> jax.Array:
        places = window_places(images, window, strides, padding)
        return pixels_at(images, places).reshape(*places.shape[:3], -1)

    # Image by image is slower, but leaves each on its device.
    return copy(x) if jax.device_count() == 1 else jax.vmap(copy)(x[:, None])[:, 0]


def window_places(
    x: Features, window: Sequence[int], strides: Sequence[int], padding: Pairs
) -> Int[jax.Array, "batch rows columns window_rows window_columns"]:
    """The numbers of each window's pixels in the whole batch, and -1 for the padding."""
    count, rows, columns, _ = x.shape
    steps = [(x.shape[1 + i] + sum(padding[i]) - window[i]) // strides[i] + 1 for i in (0, 1)]
    image, row, column, i, j = jnp.indices((count, *steps, *window), jnp.int32, sparse=True)
    row, column = row * strides[0] + i - padding[0][0], column * strides[1] + j - padding[1][0]
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    return jnp.where(inside, (image * rows + row) * columns + column, -1)


def pixels_at(x: Features, places: Int[jax.Array, " *any"]) -> Float[jax.Array, "count channels"]:
    """The pixels with these numbers, and zeros for -1."""
    # The barriers keep all arithmetic out of the loop that copies.
    flat, pixels = lax.optimization_barrier(places.ravel()), x.reshape(-1, x.shape[3])
    found = pixels.at[flat.clip(0)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    inside = (flat >= 0)[:, None]
    if x.shape[3] > MOST_SELECTED:
        return lax.optimization_barrier(found * inside.astype(x.dtype))
    return lax.optimization_barrier(jnp.where(inside, found, 0))


def chunks(x: Features, most: int) -> Float[jax.Array, "groups group rows columns channels"]:
    """A batch in equal groups of at most so many images; in one, if several devices share it."""
    most = max(most, 1) if jax.device_count() == 1 else len(x)
    size = max(n for n in range(1, most + 1) if len(x) % n == 0)
    return x.reshape(-1, size, *x.shape[1:])
