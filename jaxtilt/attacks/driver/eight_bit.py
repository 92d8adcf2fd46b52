"""The 8-bit mode: move a perturbation onto the grid of grey levels without losing its effect.

Plain rounding erases a perturbation that is smaller than half a level everywhere, as those of a
tilted model are. Here every value also goes to one of its two neighbouring levels, but the rounding
threshold is chosen for each image so that the result reaches as far along the perturbation as the
perturbation itself. A faint, dense change becomes a change of one level in its largest values,
which for a linear model is the shortest that the grid has.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxtilt.attacks.steps.thresholds import bisect, untied
from jaxtilt.core.images import as_float

LEVELS = 255
# What float32 may be off by, in levels.
TOLERANCE = 1e-4


def snap(image: jax.Array, origin: jax.Array, norm: str, epsilon: Any) -> jax.Array:
    """The 8-bit image that stands for `image`, no further than `epsilon` from the 8-bit `origin`.

    A value that equals the origin's stays as it is, so the L0 distance never grows.
    """
    delta = (image - origin) * LEVELS
    size = jnp.abs(delta)
    down = jnp.floor(size + TOLERANCE)
    rest = untied(jnp.where(size - down > TOLERANCE, size - down, 0))
    reach = jnp.inf if epsilon is None else epsilon * LEVELS + TOLERANCE
    if norm == "linf":
        rest = jnp.where(down + 1 <= reach, rest, 0)
    missing = jnp.sum(size * (size - down))
    room = reach**2 - jnp.sum(down**2)

    def fits(threshold: jax.Array) -> Any:
        if norm != "l2" or epsilon is None:
            return jnp.bool_(True)
        return jnp.sum(jnp.where(rest > threshold, 2 * down + 1, 0)) <= room

    def plenty(threshold: jax.Array) -> jax.Array:
        return (jnp.sum(jnp.where(rest > threshold, size, 0)) >= missing) | ~fits(threshold)

    low, high = bisect(plenty, rest.max())
    levels = down + (rest > jnp.where(fits(low), low, high))
    return as_float((jnp.round(origin * LEVELS) + jnp.sign(delta) * levels).astype(jnp.uint8))
