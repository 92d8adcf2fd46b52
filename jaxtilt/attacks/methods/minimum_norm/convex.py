"""A step in a convex norm: turn the direction, then set the radius by Newton's method."""

import jax.numpy as jnp

from jaxtilt.attacks.methods.minimum_norm import constants as c
from jaxtilt.attacks.methods.minimum_norm.iterates import (
    Iterate,
    Linearisation,
    Schedule,
    Situation,
    signed_power,
)
from jaxtilt.attacks.methods.minimum_norm.targets import first_share
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.margins import TINY
from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import ConvexNorm, normalize
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.linf import LINF
from jaxtilt.norms.vectors import unblocked, usable


def step(
    norm: ConvexNorm, last: Iterate, local: Linearisation, schedule: Schedule, known: Situation
) -> Iterate:
    """The next point, ``origin + radius * direction``."""
    gradient = usable(local.gradient, last.direction, known.origin)
    direction = _turned(norm, last.direction, gradient, schedule, known)

    reached = known.origin + last.radius * direction
    inside = (reached >= 0) & (reached <= 1)
    slope = jnp.maximum(jnp.sum(jnp.where(inside, gradient * direction, 0)), TINY)

    diameter = regions.diameter(known.region, known.origin, norm)
    longest_first = (c.FIRST_RADIUS_IN_LINF if norm is LINF else c.FIRST_RADIUS) * diameter
    share = first_share(norm) if known.targeted else 1
    first = jnp.minimum(share * known.gap / slope, longest_first)
    later = trusted_radius(last.radius - local.margin / slope, last.radius, schedule, known)
    radius = jnp.where(last.radius == 0, first, jnp.minimum(later, c.LARGEST_RADIUS * diameter))
    return Iterate(known.origin + radius * direction, direction, radius)


def _turned(
    norm: ConvexNorm, direction: Image, gradient: Image, schedule: Schedule, known: Situation
) -> Image:
    """The direction, turned towards the gradient and brought back to unit length."""
    temperature = schedule.temperature
    # Sharp turns find the nearest of many boundaries. Towards one far class they only zigzag.
    turn = temperature if known.targeted else c.SHARP_TURN * temperature**2
    if norm is LINF:
        pull = signed_power(gradient, c.LINF_EXPONENT)
        rate = (turn / 2 + c.LEAST_TURN) / jnp.maximum(
            regions.mean(known.region, jnp.abs(pull)), TINY
        )
        return unblocked(jnp.clip(direction + rate * pull, -1, 1), known.origin)

    # Only where the first round did not suffice do many rivals have to be satisfied at once.
    turn = jnp.where(known.targeted & (schedule.round == 0), 1, turn)
    rate = ((1 - known.sparsity) * turn + known.sparsity) * temperature + c.LEAST_TURN
    if norm is L2:
        exponent = 1 - c.FLATTENING * known.sparsity * temperature**c.FLATTENING_DECAY
        pull = normalize(signed_power(gradient, exponent))
        return normalize(unblocked(direction + rate * pull, known.origin))

    # Any other norm gets plain steepest ascent on its unit sphere.
    turned = unblocked(direction + rate * norm.steepest(gradient, known.origin), known.origin)
    return turned / jnp.maximum(norm.length(turned), TINY)


def trusted_radius(newton: Scalar, radius: Scalar, schedule: Schedule, known: Situation) -> Scalar:
    """Newton's radius, moved just beyond the boundary and kept within a factor of the last."""
    # A round that is over without a success aims ever further.
    beyond = newton * (1 + c.OVERSHOOT * (1 + schedule.overtime) ** 2)
    trust = c.TRUST + c.TRUST_IF_HOT * schedule.temperature
    # While the direction still turns, a target is missed for want of aim more than of reach.
    steady = jnp.maximum(known.sparsity, (1 - schedule.temperature) ** 3) if known.targeted else 1
    growth = jnp.where(known.found, trust, c.GROWTH + c.GROWTH_IF_STEADY * steady)
    largest = jnp.minimum(radius * growth, known.limit)
    return jnp.maximum(jnp.minimum(beyond, largest), radius / trust)
