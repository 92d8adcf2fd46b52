"""A basis for large images: one PCA each for the colours, the rows and the columns."""

import math
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtilt.checks import traced
from jaxtilt.core.batching import chunk_size, fold_batches
from jaxtilt.core.images import as_float, flatten
from jaxtilt.core.shapes import Count, Image, Images, ImagesLike
from jaxtilt.pca.basis import Basis, matmul
from jaxtilt.pca.dense import MAX_DIMENSION, descending_eigh
from jaxtilt.pca.matrices import Kronecker

# The sums of products of the colours, of the rows and of the columns.
Scatters: TypeAlias = list[Float[jax.Array, "n n"]]


def fit_separable(images: ImagesLike) -> Basis:
    """The separable basis of a batch of shape ``(N, rows, columns[, channels])``.

    It takes three passes: for the mean, for the covariance along each axis, and for the variance
    along each outer product of their eigenvectors.
    """
    if images.ndim not in (3, 4):
        raise ValueError(
            f"a dense PCA handles at most {MAX_DIMENSION:,} dimensions, and a separable one needs "
            f"images of shape (N, rows, columns[, channels]), not {images.shape}"
        )
    if max(images.shape[1:]) > MAX_DIMENSION:
        raise ValueError(
            f"a separable PCA handles sides of at most {MAX_DIMENSION:,}, not {images.shape[1:]}"
        )
    images = images if images.ndim == 4 else images[..., None]
    count, rows, columns, channels = images.shape
    fold = partial(fold_batches, "fitting PCA", chunk_size(images), rows=images)

    # Summing the differences from one image keeps the mean of a constant pixel exact.
    first = as_float(images[0])
    mean = first + fold(partial(_add_differences, first), jnp.zeros_like(first)) / count
    if not traced(mean) and not jnp.isfinite(mean).all():
        raise ValueError("the data contain NaN or infinite values")

    zeros = [jnp.zeros((side, side), jnp.float32) for side in (channels, rows, columns)]
    components = _eigenvectors(fold(partial(_add_scatters, mean), zeros))
    squares = fold(partial(_add_squares, mean, components), jnp.zeros(mean.size, jnp.float32))
    return _ordered(Basis(mean.ravel(), components, squares / (count - 1)))


def _centred(centre: Image, chunk: ImagesLike, count: Count) -> Images:
    """The first `count` images of a chunk less `centre`, and zeros in place of the others."""
    real = jnp.arange(len(chunk)) < count
    return jnp.where(real[:, None, None, None], as_float(chunk) - centre[None], 0)


@jax.jit
def _add_differences(centre: Image, total: Image, chunk: ImagesLike, count: Count) -> Image:
    return total + _centred(centre, chunk, count).sum(0)


@jax.jit
def _add_scatters(mean: Image, scatters: Scatters, chunk: ImagesLike, count: Count) -> Scatters:
    centred = _centred(mean, chunk, count)
    lines = [flatten(jnp.moveaxis(centred, axis, 0)) for axis in (3, 1, 2)]
    return [total + matmul(line, line.T) for total, line in zip(scatters, lines, strict=True)]


@jax.jit
def _eigenvectors(scatters: Scatters) -> Kronecker:
    colour, vertical, horizontal = (descending_eigh(scatter)[1] for scatter in scatters)
    return Kronecker(colour, vertical, horizontal, jnp.arange(math.prod(map(len, scatters))))


@jax.jit
def _add_squares(
    mean: Image, matrix: Kronecker, total: Float[jax.Array, " m"], chunk: ImagesLike, count: Count
) -> Float[jax.Array, " m"]:
    return total + (matrix.coordinates(flatten(_centred(mean, chunk, count))) ** 2).sum(0)


@jax.jit
def _ordered(basis: Basis) -> Basis:
    return basis.select(jnp.argsort(-basis.variances, stable=True))
