"""The two proofs of concept of Tanay et al. (2018), section 3."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxtilt.checks import number
from jaxtilt.core.images import Array, as_float, as_pixels, flatten
from jaxtilt.pca.basis import Basis, matmul


def tilt_binary(
    weights: jax.Array, bias: Any, basis: Basis, k: float
) -> tuple[jax.Array, jax.Array]:
    """``w + k u``, for u the last component, and the bias that keeps the mean output.

    `weights` has shape ``(m,)`` or ``(m, 1)``, and keeps it.
    """
    if weights.size != len(basis.mean):
        raise ValueError(
            f"{weights.size} weights do not fit a basis of {len(basis.mean)} dimensions"
        )
    change = number("k", k) * basis.components[:, -1]
    return weights + change.reshape(weights.shape), bias - matmul(basis.mean, change)


def mirror_image(weights: jax.Array, bias: Any, images: Array) -> jax.Array:
    """Each image reflected in the boundary of ``w·x + b``, which negates its logit.

    This is the closed form ``x - 2 (w·x + b) w / ‖w‖²``. It ignores the pixel range, so the result
    may leave [0, 1]; an attack finds the nearest valid image.

    >>> mirror_image(jnp.array([2.0, 0.0]), -1.0, jnp.array([[0.75, 0.5]])).tolist()
    [[0.25, 0.5]]
    """
    images = as_pixels(images)
    if (size := math.prod(images.shape[1:])) != weights.size:
        raise ValueError(f"{weights.size} weights do not fit images of {size} values")
    return _mirrored(weights.reshape(-1), bias, images)


@jax.jit
def _mirrored(normal: jax.Array, bias: Any, images: Any) -> jax.Array:
    rows = flatten(as_float(images))
    offsets = 2 * (matmul(rows, normal) + bias) / matmul(normal, normal)
    return (rows - jnp.outer(offsets, normal)).reshape(images.shape)
