"""Moves within an L∞ or L2 ball and the pixel box: the steepest one, and random ones."""

import math

import jax
import jax.numpy as jnp

from jaxtilt.norms import normalize

BALLS = ("linf", "l2")


def unblocked(direction: jax.Array, image: jax.Array) -> jax.Array:
    """`direction` without what clipping would undo: the push on pixels already at their bound."""
    return jnp.where(jnp.where(direction > 0, image < 1, image > 0), direction, 0)


def steepest(gradient: jax.Array, image: jax.Array, norm: str) -> jax.Array:
    """The move of unit norm from `image` that gains most along `gradient`."""
    return jnp.sign(gradient) if norm == "linf" else normalize(unblocked(gradient, image))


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
