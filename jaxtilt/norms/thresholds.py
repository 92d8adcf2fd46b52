"""Thresholds found by bisection, which is far cheaper than sorting an image's values."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtilt.core.devices import on_cpu
from jaxtilt.core.shapes import Image, Scalar

HALVINGS = 18


def bisect(holds: Callable[[jax.Array], jax.Array], top: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Close bounds on the threshold, between 0 and `top`, above which `holds` turns false."""

    def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) / 2
        below = holds(middle)
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    return jax.lax.fori_loop(0, HALVINGS, halve, (jnp.zeros_like(top), top), unroll=not on_cpu())


def shared_out(
    share: Callable[[jax.Array, jax.Array], jax.Array], scores: Image, limits: Image, total: Scalar
) -> Image:
    """``share(scores - level, limits)``, at the level from 0 up where that adds up to `total`.

    A share grows with its first argument, and is zero unless that is positive. The result is
    interpolated between two close levels, so its sum is exact, and ties split what is left.
    """
    # On CPU a loop sums a vector ten times as fast as an image with few channels.
    flat_scores, flat_limits = scores.ravel(), limits.ravel()

    def shares(level: Scalar) -> jax.Array:
        return share(flat_scores - level, flat_limits)

    low, high = bisect(lambda level: shares(level).sum() > total, flat_scores.max())
    more, fewer = shares(low), shares(high)
    between = (more - fewer).sum()
    weight = (total - fewer.sum()) / jnp.where(between > 0, between, 1)
    return (fewer + jnp.clip(weight, 0, 1) * (more - fewer)).reshape(scores.shape)
