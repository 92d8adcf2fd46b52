"""Max-pooling with a gradient that is cheap on CPU, where XLA's own costs more than a LeNet.

Every axis is cut into tiles of one stride. A window then covers a few neighbouring tiles, and both
directions need only slices and masks.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

# Each place in the window is a term of its own, so larger windows are left to XLA.
LARGEST_WINDOW = 16

Tiled = TypeVar("Tiled", jax.Array, np.ndarray)


class Windows(NamedTuple):
    """For each axis, a window's size, its stride, and the padding at both ends."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]


def max_pool(windows: Windows, x: jax.Array) -> jax.Array:
    """What ``lax.reduce_window`` gives with ``max``, for floats."""
    return _pool(windows, x.shape, x)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(windows: Windows, shape: tuple[int, ...], x: jax.Array) -> jax.Array:
    return jax.tree.reduce(jnp.maximum, _candidates(windows, x))


def _forward(windows: Windows, shape: tuple[int, ...], x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """As in XLA, a tie's gradient goes to the window's first maximum."""
    peak = _pool(windows, shape, x)
    first = jnp.zeros(peak.shape, jnp.int8)
    for place, value in reversed(list(enumerate(_candidates(windows, x)))):
        first = jnp.where(value == peak, np.int8(place), first)
    # Without the barrier, XLA finds the maximum again for every value of the window.
    return jax.lax.optimization_barrier((peak, first))


def _backward(
    windows: Windows, shape: tuple[int, ...], first: jax.Array, dy: jax.Array
) -> tuple[jax.Array]:
    counts, reach, padding = _layout(windows, shape)
    first, dy = (_padded(x, 0, np.stack([reach - 1] * 2, 1)) for x in (first, dy))
    places = np.arange(math.prod(windows.sizes), dtype=np.int8).reshape(windows.sizes)
    filling = [(0, extra) for extra in reach * windows.strides - windows.sizes]
    places = _split(np.pad(places, filling, constant_values=-1), windows.strides)
    within, parts = tuple(range(1, 2 * dy.ndim, 2)), []
    for shift in map(np.array, np.ndindex(*reach)):
        # For each tile, the window that starts `shift` tiles before it.
        owners = tuple(map(slice, reach - 1 - shift, counts + 2 * (reach - 1) - shift))
        here = places[_index(map(slice, shift, shift + 1), [slice(None)] * dy.ndim)]
        chosen = jnp.expand_dims(first[owners], within) == here
        parts.append(jnp.where(chosen, jnp.expand_dims(dy[owners], within), 0))
    dx = jax.tree.reduce(jnp.add, parts).reshape((counts + reach - 1) * windows.strides)
    return (_padded(jax.lax.optimization_barrier(dx) if padding.any() else dx, 0, -padding),)


_pool.defvjp(_forward, _backward)


def _candidates(windows: Windows, x: jax.Array) -> list[jax.Array]:
    """For each place in the window, the values that all windows have there."""
    counts, _, padding = _layout(windows, x.shape)
    tiles = _split(_padded(x, -np.inf, padding), windows.strides)
    places = (np.divmod(place, windows.strides) for place in np.ndindex(*windows.sizes))
    return [tiles[_index(map(slice, shift, shift + counts), within)] for shift, within in places]


def _layout(windows: Windows, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """For each axis: the windows, the tiles that one reaches, and the padding to whole tiles."""
    (low, high), sizes, strides = np.transpose(windows.padding), windows.sizes, windows.strides
    counts = (shape + low + high - sizes) // strides + 1
    reach = np.ceil(np.divide(sizes, strides)).astype(int)
    return counts, reach, np.stack([low, (counts + reach - 1) * strides - shape - low], 1)


def _padded(x: jax.Array, value: float, padding: np.ndarray) -> jax.Array:
    """Negative padding cuts. The barrier keeps it out of the loops that it would slow down."""
    if not padding.any():
        return x
    x = jax.lax.pad(x, np.array(value, x.dtype), [(a, b, 0) for a, b in padding.tolist()])
    return jax.lax.optimization_barrier(x)


def _split(x: Tiled, strides: tuple[int, ...]) -> Tiled:
    """Every axis in two: which tile, and the place within it."""
    pairs = zip(x.shape, strides, strict=True)
    return x.reshape([part for size, stride in pairs for part in (size // stride, stride)])


def _index(tiles: Iterable[slice], places: Iterable[slice | int]) -> tuple[slice | int, ...]:
    """An index into a `_split` array."""
    return tuple(part for pair in zip(tiles, places, strict=True) for part in pair)
