"""Tilting a binary linear classifier (Tanay et al. 2018, section 3.1)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtilt.checks import number
from jaxtilt.core.images import as_float, as_pixels, flatten
from jaxtilt.core.shapes import Images, ImagesLike, Scalar
from jaxtilt.pca.basis import Basis, matmul


def tilt_binary(
    weights: Float[jax.Array, " m ..."], bias: float | Scalar, basis: Basis, k: float
) -> tuple[Float[jax.Array, " m ..."], Scalar]:
    """``w + k u``, for u the last component, and the bias that keeps the mean output.

    `weights` has shape ``(m,)`` or ``(m, 1)``, and keeps it.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([1.0, 0.0]))
    >>> weights, bias = tilt_binary(jnp.array([1.0, 0.0]), 0.0, basis, k=8.0)
    >>> weights.tolist(), float(bias)
    ([1.0, 8.0], -4.0)
    """
    if weights.size != basis.size:
        raise ValueError(f"{weights.size} weights do not fit a basis of {basis.size} dimensions")
    change = number("k", k) * basis.flattest(1).columns()[:, 0]
    return weights + change.reshape(weights.shape), bias - matmul(basis.mean, change)


def mirror_image(
    weights: Float[jax.Array, " m ..."], bias: float | Scalar, images: ImagesLike
) -> Images:
    """Each image reflected in the boundary of ``w·x + b``, which negates its logit.

    This is the closed form ``x - 2 (w·x + b) w / ‖w‖²``. It ignores the pixel range, so the result
    may leave [0, 1]; an attack finds the nearest valid image.

    >>> mirror_image(jnp.array([2.0, 0.0]), -1.0, jnp.array([[0.75, 0.5]])).tolist()
    [[0.25, 0.5]]
    """
    images = as_pixels(images)
    size = math.prod(images.shape[1:])
    if size != weights.size:
        raise ValueError(f"{weights.size} weights do not fit images of {size} values")
    return _mirrored(weights.reshape(-1), bias, images)


@jax.jit
def _mirrored(normal: Float[jax.Array, " m"], bias: float | Scalar, images: ImagesLike) -> Images:
    rows = flatten(as_float(images))
    offsets = 2 * (matmul(rows, normal) + bias) / matmul(normal, normal)
    return (rows - jnp.outer(offsets, normal)).reshape(images.shape)
