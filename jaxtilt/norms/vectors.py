"""Operations on one perturbation that the norms and the attacks share."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from jaxtilt.core.shapes import Image


def normalize(vector: Float[jax.Array, "*shape"]) -> Float[jax.Array, "*shape"]:
    """`vector` at unit L2 length, however tiny or huge it is. Zero stays zero.

    >>> normalize(jnp.array([0.0, -4e-30])).tolist()
    [0.0, -1.0]
    """
    peak = jnp.max(jnp.abs(vector))
    scaled = vector / jnp.where(peak > 0, peak, 1)
    return scaled / jnp.where(peak > 0, jnp.sqrt(jnp.sum(scaled**2)), 1)


def unblocked(direction: Image, image: Image) -> Image:
    """`direction` without what clipping would undo: the push on values already at their bound."""
    return jnp.where(jnp.where(direction > 0, image < 1, image > 0), direction, 0)


def usable(gradient: Image, delta: Image, origin: Image) -> Image:
    """`unblocked` at `origin`, but a value that has left its bound by `delta` may return."""
    returning = jnp.sign(gradient) * delta < 0
    return jnp.where(returning, gradient, unblocked(gradient, origin))


def room(direction: Image, image: Image) -> Image:
    """How far each value can go in `direction` before it leaves [0, 1]."""
    return jnp.where(direction > 0, 1 - image, image)


def moved(origin: Image, delta: Image) -> Image:
    """``origin + delta``, rounded towards the origin so that a small ε is not overstepped."""
    image = origin + delta
    return jnp.where(jnp.abs(image - origin) > jnp.abs(delta), jnp.nextafter(image, origin), image)


def ranks(scores: Float[jax.Array, "*shape"]) -> Int[jax.Array, "*shape"]:
    """Each score's place, from 0 for the highest."""
    # On CPU, XLA's top-k is several times faster than its sort.
    order = jax.lax.top_k(scores.ravel(), scores.size)[1]
    places = jnp.arange(scores.size, dtype=jnp.int32)
    return places.at[order].set(places, unique_indices=True).reshape(scores.shape)
