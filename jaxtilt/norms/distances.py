"""Distances between images, and their summaries."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtilt.core.batching import in_chunks
from jaxtilt.core.images import Array, as_float, as_pixels
from jaxtilt.core.shapes import Image, ImagesLike, Scalar
from jaxtilt.norms.registry import as_norm


def length(delta: Image, norm: str = "l2") -> Scalar:
    """The norm of one perturbation. L0 counts the values that changed.

    >>> float(length(jnp.array([3.0, 0.0, -4.0]))), float(length(jnp.array([3.0, 0.0]), "l0"))
    (5.0, 1.0)
    """
    return as_norm(norm).length(delta)


def distance(first: ImagesLike, second: ImagesLike, norm: str = "l2") -> Float[jax.Array, " batch"]:
    """The distance between each pair of images in two batches."""
    return _per_pair(as_norm(norm).length, *_pairs(first, second))


def changed_pixels(first: ImagesLike, second: ImagesLike) -> Float[jax.Array, " batch"]:
    """L0 in pixels: how many differ in any channel, for each pair of images in two batches."""
    return _per_pair(_pixel_count, *_pairs(first, second))


def project(image: Image, origin: Image, norm: str, epsilon: Scalar) -> Image:
    """`image` brought within `epsilon` of `origin`, and into [0, 1].

    >>> project(jnp.array([0.9, -0.5]), jnp.array([0.5, 0.125]), "linf", 0.25).tolist()
    [0.75, 0.0]
    """
    return as_norm(norm).project(image, origin, epsilon)


def median(distances: Array, axis: int | None = None) -> Any:
    """The median distance, with each failure counted as the infinite distance that it is.

    >>> float(median(np.array([1.0, 3.0, np.inf])))
    3.0
    """
    return np.median(np.asarray(distances, np.float64), axis=axis)


def _pairs(first: ImagesLike, second: ImagesLike) -> tuple[ImagesLike, ImagesLike]:
    first, second = as_pixels(first), as_pixels(second)
    if first.shape != second.shape:
        raise ValueError(f"the batches differ in shape: {first.shape} and {second.shape}")
    return first, second


def _pixel_count(delta: Image) -> Scalar:
    return (delta.any(-1) if delta.ndim > 2 else delta != 0).sum(dtype=jnp.float32)


@partial(jax.jit, static_argnums=0)
def _per_pair(measure: Callable[[Image], Scalar], *batches: ImagesLike) -> jax.Array:
    return in_chunks(lambda a, b: jax.vmap(measure)(as_float(a) - as_float(b)), *batches)
