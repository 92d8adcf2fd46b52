"""A step in L1: projected ascent inside the box, on a sphere whose radius follows Newton's method.

A direction times a radius, as in the other convex norms, would never bring a value back to zero.
"""

import jax.numpy as jnp

from jaxtilt.attacks.methods.minimum_norm import constants as c
from jaxtilt.attacks.methods.minimum_norm.convex import trusted_radius
from jaxtilt.attacks.methods.minimum_norm.iterates import (
    Iterate,
    Linearisation,
    Schedule,
    Situation,
)
from jaxtilt.attacks.steps import regions, sparse_ascent
from jaxtilt.attacks.steps.margins import TINY
from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import normalize
from jaxtilt.norms.l1 import L1
from jaxtilt.norms.vectors import usable


def step(last: Iterate, local: Linearisation, schedule: Schedule, known: Situation) -> Iterate:
    """The next point."""
    origin, temperature = known.origin, schedule.temperature
    # A round's first point may be just off the clean image, which gives no value a way back.
    gradient = usable(local.gradient, jnp.where(last.radius == 0, 0, last.image - origin), origin)
    direction = c.L1_MOMENTUM * last.direction + (1 - c.L1_MOMENTUM) * normalize(gradient)
    radius = _radius(last, local.margin, gradient, schedule, known)

    # Sparse gradients disagree because they mislead, and then only long steps get anywhere.
    caution = sparse_ascent.agreement(gradient, last.direction) ** (1 - known.sparsity)
    stride = caution * (c.L1_STRIDE * temperature**2 + c.L1_LAST_STRIDE)
    jitter = temperature * (c.JITTER + c.MORE_JITTER_IF_SPARSE * known.sparsity)
    shaken = direction * (1 + jitter * (2 * known.noise - 1))
    ahead = sparse_ascent.ahead(last.image, origin, shaken, stride, radius)
    return Iterate(L1.project(ahead, origin, radius), direction, radius)


def _radius(
    last: Iterate, margin: Scalar, gradient: Image, schedule: Schedule, known: Situation
) -> Scalar:
    size = regions.size(known.region, known.origin)
    estimate = known.gap / jnp.maximum(jnp.abs(gradient).max(), TINY)
    first = jnp.minimum(c.L1_FIRST_SHARE * estimate, c.L1_FIRST_RADIUS * size**0.5)

    # More radius goes to the values that have changed and are not yet at 0 or 1.
    delta = last.image - known.origin
    free = (delta != 0) & (last.image > 0) & (last.image < 1)
    marginal = regions.mean(free, gradient * jnp.sign(delta))
    average = jnp.sum(gradient * delta) / jnp.maximum(last.radius, TINY)
    slope = jnp.maximum(jnp.maximum(marginal, c.L1_LEAST_SLOPE * average), TINY)
    later = trusted_radius(last.radius - margin / slope, last.radius, schedule, known)
    return jnp.where(last.radius == 0, first, jnp.minimum(later, size))
