"""Distances between images, in pixel units, and their summaries."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.checks import one_of
from jaxtilt.core.batching import in_chunks
from jaxtilt.core.images import Array, as_float, as_pixels, flatten

NORMS = ("l0", "l2", "linf")


def length(delta: jax.Array, norm: str = "l2") -> jax.Array:
    """The norm of one perturbation. L0 counts the values that changed."""
    if one_of("norm", norm, NORMS) == "l0":
        return jnp.count_nonzero(delta).astype(jnp.float32)
    return jnp.sqrt(jnp.sum(delta**2)) if norm == "l2" else jnp.max(jnp.abs(delta))


def distance(first: Array, second: Array, norm: str = "l2") -> jax.Array:
    """The distance between each pair of images in two batches."""
    return _per_pair(one_of("norm", norm, NORMS), *_pairs(first, second))


def changed_pixels(first: Array, second: Array) -> jax.Array:
    """L0 in pixels: how many differ in any channel, for each pair of images in two batches."""
    return _per_pair("pixels", *_pairs(first, second))


def normalize(vector: jax.Array) -> jax.Array:
    """`vector` at unit L2 length, however tiny or huge it is. Zero stays zero."""
    peak = length(vector, "linf")
    scaled = vector / jnp.where(peak > 0, peak, 1)
    return scaled / jnp.where(peak > 0, length(scaled), 1)


def project(image: jax.Array, origin: jax.Array, norm: str, epsilon: jax.Array) -> jax.Array:
    """`image` brought within `epsilon` of `origin`, and into [0, 1]."""
    delta = image - origin
    if one_of("norm", norm, NORMS) == "linf":
        image = jnp.clip(image, origin - epsilon, origin + epsilon)
        # The bounds themselves are rounded, sometimes outwards.
        image = jnp.where(jnp.abs(image - origin) > epsilon, jnp.nextafter(image, origin), image)
    elif norm == "l2":
        size = length(delta)
        delta *= epsilon * (1 - 1e-6) / size
        inner = origin + delta
        # Round towards the origin, or a small ε is overstepped.
        inner = jnp.where(
            jnp.abs(inner - origin) > jnp.abs(delta), jnp.nextafter(inner, origin), inner
        )
        image = jnp.where(size > epsilon, inner, image)
    else:
        gain = delta**2 - (image - jnp.clip(image, 0, 1)) ** 2
        rank = jnp.argsort(jnp.argsort(-gain.ravel())).reshape(delta.shape)
        image = jnp.where(rank + 1 <= epsilon, image, origin)
    return jnp.clip(image, 0, 1)


def median(distances: Array, axis: int | None = None) -> Any:
    """The median distance, with each failure counted as the infinite distance that it is.

    >>> float(median(np.array([1.0, 3.0, np.inf])))
    3.0
    """
    return np.median(np.asarray(distances, np.float64), axis=axis)


def _pairs(first: Array, second: Array) -> tuple[Any, Any]:
    first, second = as_pixels(first), as_pixels(second)
    if first.shape != second.shape:
        raise ValueError(f"the batches differ in shape: {first.shape} and {second.shape}")
    return first, second


@partial(jax.jit, static_argnums=0)
def _per_pair(norm: str, *batches: Any) -> jax.Array:
    def measure(first: jax.Array, second: jax.Array) -> jax.Array:
        deltas = as_float(first) - as_float(second)
        if norm != "pixels":
            return jax.vmap(partial(length, norm=norm))(deltas)
        return flatten(deltas.any(-1) if deltas.ndim > 3 else deltas != 0).sum(1, jnp.float32)

    return in_chunks(measure, *batches)
