"""Step lengths, schedules and random directions."""

import math

import jax
import jax.numpy as jnp

from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import Norm, normalize

# A linear estimate of a distance is believed up to this share of the box's diameter.
TRUSTED_SHARE = 1 / 16
# The multipliers of Chris Wellons's 32-bit integer hash, "lowbias32".
HASH_FACTORS = (0x7FEB352D, 0x846CA68B)


def trusted(distance: Scalar, image: Image, norm: Norm) -> Scalar:
    """A linear estimate of a distance, capped: where the gradient all but vanishes, it is wild."""
    return jnp.minimum(distance, TRUSTED_SHARE * norm.diameter(image.size))


def any_direction(key: jax.Array, gradient: Image) -> Image:
    """`gradient` at unit L2 length or, if it is zero, a random direction."""
    return normalize(jnp.where(gradient.any(), gradient, cheap_noise(key, gradient.shape) - 0.5))


def cheap_noise(key: jax.Array, shape: tuple[int, ...]) -> Image:
    """Uniform numbers in [0, 1), from a hash that costs a tenth of JAX's generator."""
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32) + jax.random.bits(key, (), jnp.uint32)
    for factor in HASH_FACTORS:
        bits = (bits ^ (bits >> 16)) * jnp.uint32(factor)
    return (bits >> 8).astype(jnp.float32).reshape(shape) / 2**24


def cosine(first: Scalar | float, last: Scalar | float, progress: Scalar) -> Scalar:
    """From `first` to `last` along half a cosine, as `progress` goes from 0 to 1."""
    return last + (first - last) * (1 + jnp.cos(jnp.pi * progress)) / 2
