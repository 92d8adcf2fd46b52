"""Working through many images in pieces, so that memory does not grow with their number."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.checks import tracing
from jaxtilt.core import budgets
from jaxtilt.core.devices import map_lanes
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import (
    AnyArray,
    Count,
    ImagesLike,
    PyTree,
)

Total = TypeVar("Total")


def map_batches(
    description: str, size: int, function: Callable[..., PyTree], *arrays: AnyArray
) -> PyTree:
    """``function(rows, *batches)`` from the host, with its results joined as NumPy arrays.

    `rows` are a batch's places in the arrays. All batches have one size, which is `size` or a
    smaller power of two, so that similar counts share a program: the last wraps round to be full.
    """
    arrays, count = tuple(map(np.asarray, arrays)), len(arrays[0])
    size = filled_size(size, count)

    def run(start: int) -> PyTree:
        rows = np.arange(start, start + size, dtype=np.int32) % count
        return jax.device_get(function(rows, *(array[rows] for array in arrays)))

    starts, result = range(0, count, size), None
    with progress(description, count) as bar:
        for start, part in zip(starts, map_lanes(run, starts), strict=True):
            if result is None:
                result = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), part)
            real = min(size, count - start)
            for whole, piece in zip(jax.tree.leaves(result), jax.tree.leaves(part), strict=True):
                whole[start : start + real] = piece[:real]
            bar.update(real)
    return result


def map_images(
    description: str, function: Callable[[AnyArray], jax.Array], images: ImagesLike
) -> AnyArray:
    """A cheap `function` of a batch, over any number of images, on the host or inside a trace."""
    if not len(images):
        raise ValueError("there are no images")
    if tracing():
        return in_chunks(function, images)
    return map_batches(description, chunk_size(images), lambda _, batch: function(batch), images)


def fold_batches(
    description: str, size: int, add: Callable[[Total, Any, Any], Total], total: Total, rows: Any
) -> Total:
    """``total = add(total, batch, left)`` for each batch, on the host or inside a trace.

    All batches have one size, and the last is filled with copies of the last row. `left` counts the
    rows from the batch's first to the end, so `add` must ignore all but the first `left`.
    """
    count, size = len(rows), min(size, len(rows))

    def step(total: Total, start: Any) -> tuple[Total, None]:
        batch = rows[(start + np.arange(size)).clip(max=count - 1)]
        return add(total, batch, count - start), None

    if tracing():
        rows = jnp.asarray(rows)
        return jax.lax.scan(step, total, jnp.arange(0, count, size))[0]
    rows = np.asarray(rows)
    with progress(description, count) as bar:
        for start in range(0, count, size):
            # Waiting here keeps the host from queueing up the whole data set on the device.
            total, _ = step(jax.block_until_ready(total), start)
            bar.update(min(size, count - start))
    return total


def filled_size(size: int, count: int) -> int:
    """The size of `map_batches`' batches for this many rows."""
    return min(size, 1 << (count - 1).bit_length())


def chunk_size(images: ImagesLike) -> int:
    """How many images fill a CPU's cache, or keep an accelerator busy."""
    return max(budgets.CHUNK_VALUES.here // max(math.prod(images.shape[1:]), 1), 1)


def in_chunks(function: Callable[..., jax.Array], *arrays: AnyArray) -> jax.Array:
    """``function(*arrays)`` inside a trace, `chunk_size` rows at a time.

    Each row of the result must depend on that row of the arrays alone.
    """
    count, size = len(arrays[0]), chunk_size(arrays[0])
    if count <= size:
        return function(*arrays)

    def chunk(start: Count | int) -> jax.Array:
        return function(*(jax.lax.dynamic_slice_in_dim(x, start, size) for x in arrays))

    def fill(number: jax.Array, result: jax.Array) -> jax.Array:
        # Both slices are moved back to fit, so the last chunk overlaps the one before.
        return jax.lax.dynamic_update_slice_in_dim(result, chunk(number * size), number * size, 0)

    like = jax.eval_shape(chunk, 0)
    empty = jnp.zeros((count, *like.shape[1:]), like.dtype)
    return jax.lax.fori_loop(0, math.ceil(count / size), fill, empty)
