"""Thresholds found by bisection, which is far cheaper than sorting an image's values."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtilt.core.devices import on_cpu

HALVINGS = 18


def bisect(holds: Callable[[jax.Array], jax.Array], top: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Close bounds on the threshold, between 0 and `top`, above which `holds` turns false."""

    def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) / 2
        below = holds(middle)
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    return jax.lax.fori_loop(0, HALVINGS, halve, (jnp.zeros_like(top), top), unroll=not on_cpu())


def untied(scores: jax.Array) -> jax.Array:
    """Non-negative `scores`, each lowered by its own fixed share of up to 2%, to break ties."""
    golden = jnp.arange(scores.size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    return scores * (1 - 0.02 / 2**32 * golden.astype(jnp.float32).reshape(scores.shape))


def largest(scores: jax.Array, count: jax.Array) -> jax.Array:
    """A mask of the `count` largest scores, give or take near ties, and never of more."""
    scores = untied(scores)
    return scores > bisect(lambda level: (scores > level).sum() > count, scores.max())[1]
