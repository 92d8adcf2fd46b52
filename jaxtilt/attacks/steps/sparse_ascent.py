"""The step in L1 that `evaluate`'s searches share: along the gradient, and back onto the sphere."""

import jax.numpy as jnp

from jaxtilt.attacks.steps.margins import TINY
from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import normalize
from jaxtilt.norms.l1 import L1

# The least cosine between two gradients that is believed.
LEAST_AGREEMENT = 0.1


def agreement(gradient: Image, earlier: Image) -> Scalar:
    """The squared cosine of two gradients, or 1 if there is no earlier one.

    It is low where the last step went further than the model is linear, as in a deep network.
    """
    cosine = jnp.sum(normalize(gradient) * normalize(earlier))
    return jnp.where(earlier.any(), jnp.maximum(cosine, LEAST_AGREEMENT) ** 2, 1)


def ahead(image: Image, origin: Image, direction: Image, stride: Scalar, radius: Scalar) -> Image:
    """A step along `direction`, yet to be projected onto the ball of this radius.

    The steepest value moves by `stride` times the most that it could. The projection takes the same
    amount from all values, so only the steep ones stay. A point that falls short is stretched.
    """
    peak = jnp.maximum(jnp.abs(direction).max(), TINY)
    delta = image - origin + stride * jnp.minimum(radius, 1) * direction / peak
    length = L1.length(jnp.clip(origin + delta, 0, 1) - origin)
    return origin + delta * jnp.maximum(radius / jnp.where(length > 0, length, jnp.inf), 1)
