"""The largest of an image's values, found without sorting them."""

import jax
import jax.numpy as jnp

from jaxtilt.norms.thresholds import bisect


def untied(scores: jax.Array) -> jax.Array:
    """Non-negative `scores`, each lowered by its own fixed share of up to 2%, to break ties."""
    golden = jnp.arange(scores.size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    return scores * (1 - 0.02 / 2**32 * golden.astype(jnp.float32).reshape(scores.shape))


def largest(scores: jax.Array, count: jax.Array) -> jax.Array:
    """A mask of the `count` largest scores, give or take near ties, and never of more."""
    flat = untied(scores.ravel())
    threshold = bisect(lambda level: (flat > level).sum() > count, flat.max())[1]
    return (flat > threshold).reshape(scores.shape)
