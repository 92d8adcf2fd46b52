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


def shared_out(shares: Callable[[Scalar], Image], top: Scalar, total: Scalar) -> Image:
    """``shares(level)`` at the level where they add up to `total`, or at 0 if they never do.

    They must fall to zero as the level rises to `top`. The result is interpolated between two close
    levels, so its sum is exact, and values that tie at a jump split what is left.
    """
    low, high = bisect(lambda level: shares(level).sum() > total, top)
    more, fewer = shares(low), shares(high)
    between = (more - fewer).sum()
    weight = (total - fewer.sum()) / jnp.where(between > 0, between, 1)
    return fewer + jnp.clip(weight, 0, 1) * (more - fewer)
