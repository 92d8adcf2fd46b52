"""The 8-bit mode: move a perturbation onto the grid of grey levels without losing its effect.

Plain rounding erases a perturbation that is smaller than half a level everywhere, as those of a
tilted model are. Here every value also goes to one of its two neighbouring levels, but the rounding
threshold is chosen for each image so that the result reaches as far along the perturbation as the
perturbation itself. A faint, dense change becomes a change of one level in its largest values,
which for a linear model is the shortest that the grid has.
"""

import jax.numpy as jnp

from jaxtilt.attacks.steps.thresholds import untied
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import Flag, Image, Scalar
from jaxtilt.norms import ConvexNorm, Norm, l1
from jaxtilt.norms.thresholds import bisect

LEVELS = 255
# What float32 may be off by, in levels.
TOLERANCE = 1e-4


def snap(image: Image, origin: Image, norm: Norm, epsilon: Scalar | None) -> Image:
    """The 8-bit image that stands for `image`, no further than `epsilon` from the 8-bit `origin`.

    A value that equals the origin's stays as it is, so the L0 distance never grows.
    """
    delta = (image - origin).ravel() * LEVELS
    size = jnp.abs(delta)
    down = jnp.floor(size + TOLERANCE)
    rest = untied(jnp.where(size - down > TOLERANCE, size - down, 0))
    missing = jnp.sum(size * (size - down))
    reach = None
    if epsilon is not None and isinstance(norm, ConvexNorm):
        # In L1 a float32 sum of very many levels may come out beyond an ε that they add up to.
        reach = epsilon * (l1.INSIDE * LEVELS if norm is l1.L1 else LEVELS) + TOLERANCE
        rest = jnp.where(down + 1 <= reach, rest, 0)

    def fits(threshold: Scalar) -> Flag:
        if reach is None:
            return jnp.bool_(True)
        return norm.length(down + (rest > threshold)) <= reach

    def plenty(threshold: Scalar) -> Flag:
        return (jnp.sum(jnp.where(rest > threshold, size, 0)) >= missing) | ~fits(threshold)

    low, high = bisect(plenty, rest.max())
    levels = down + (rest > jnp.where(fits(low), low, high))
    change = (jnp.sign(delta) * levels).reshape(origin.shape)
    return as_float((jnp.round(origin * LEVELS) + change).astype(jnp.uint8))
