"""Moves within an L∞ or L2 ball and the pixel box: the steepest one, and random ones."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxtilt.norms import length, normalize

BALLS = ("linf", "l2")


def unblocked(direction: jax.Array, image: jax.Array) -> jax.Array:
    """`direction` without what clipping would undo: the push on pixels already at their bound."""
    return jnp.where(jnp.where(direction > 0, image < 1, image > 0), direction, 0)


def steepest(gradient: jax.Array, image: jax.Array, norm: str) -> jax.Array:
    """The move of unit norm from `image` that gains most along `gradient`."""
    return jnp.sign(gradient) if norm == "linf" else normalize(unblocked(gradient, image))


def trusted(distance: jax.Array, image: jax.Array, norm: str) -> jax.Array:
    """A linear estimate of a distance, capped: where the gradient all but vanishes, it is wild."""
    return jnp.minimum(distance, length(jnp.ones_like(image), norm) / 16)


def on_sphere(key: jax.Array, shape: tuple[int, ...], norm: str) -> jax.Array:
    """A random point of the unit L2 sphere, or a random corner of the unit L∞ ball."""
    if norm == "linf":
        return jax.random.rademacher(key, shape, jnp.float32)
    return normalize(jax.random.normal(key, shape, jnp.float32))


def in_ball(key: jax.Array, shape: tuple[int, ...], norm: str) -> jax.Array:
    """A point drawn uniformly from the unit ball."""
    if norm == "linf":
        return jax.random.uniform(key, shape, jnp.float32, -1, 1)
    # Dropping two coordinates of a uniform point on a sphere leaves one uniform in a ball.
    return on_sphere(key, (math.prod(shape) + 2,), norm)[2:].reshape(shape)


def any_direction(key: jax.Array, gradient: jax.Array) -> jax.Array:
    """`gradient` at unit L2 length or, if it is zero, a random direction."""
    return normalize(jnp.where(gradient.any(), gradient, cheap_noise(key, gradient.shape) - 0.5))


def cheap_noise(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Uniform numbers in [0, 1), from a hash that costs a tenth of JAX's generator."""
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32) + jax.random.bits(key, (), jnp.uint32)
    for factor in (0x7FEB352D, 0x846CA68B):
        bits = (bits ^ (bits >> 16)) * jnp.uint32(factor)
    return (bits >> 8).astype(jnp.float32).reshape(shape) / 2**24


def cosine(first: Any, last: Any, progress: jax.Array) -> jax.Array:
    """From `first` to `last` along half a cosine, as `progress` goes from 0 to 1."""
    return last + (first - last) * (1 + jnp.cos(jnp.pi * progress)) / 2
