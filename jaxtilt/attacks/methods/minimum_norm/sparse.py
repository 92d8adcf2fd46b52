"""A step in L0: send the values with the most to gain to 0 or 1, fewer than the best success."""

import jax
import jax.numpy as jnp

from jaxtilt.attacks.methods.minimum_norm import constants as c
from jaxtilt.attacks.methods.minimum_norm.iterates import (
    Iterate,
    Linearisation,
    Schedule,
    Situation,
    signed_power,
)
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.margins import TINY
from jaxtilt.attacks.steps.thresholds import largest
from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms.l0 import L0


def step(last: Iterate, local: Linearisation, schedule: Schedule, known: Situation) -> Iterate:
    """The next point.

    A gradient says little about a value that stands at an extreme. So every other point is a trial
    of the chosen values and the runners-up, at random strengths, whose gradient ranks them.
    """
    origin = known.origin
    direction = _running_mean(last, local.gradient, schedule, origin)
    count = _count(last, local, known)

    extreme = (direction > 0).astype(jnp.float32)
    gains = direction**2 * jnp.abs(extreme - origin)
    counts = jnp.stack([count, c.RUNNERS_UP * count])
    chosen, runners_up = jax.vmap(largest, (None, 0))(gains, counts)

    weak = jnp.where(runners_up, c.RUNNER_UP_STRENGTH * known.noise, 0)
    strength = jnp.where(chosen, 1 - (1 - c.TRIAL_STRENGTH) * known.noise, weak)
    trial = origin + strength * (extreme - origin)
    trying = (schedule.step % 2 == 0) & (schedule.temperature > c.COLDEST_TRIAL)
    return Iterate(jnp.where(trying, trial, jnp.where(chosen, extreme, origin)), direction, count)


def _running_mean(last: Iterate, gradient: Image, schedule: Schedule, origin: Image) -> Image:
    pull = signed_power(gradient, c.L0_EXPONENT)
    rate = c.L0_RATE + c.L0_RATE_IF_HOT * schedule.temperature
    loyal = (last.image != origin) & (schedule.round % c.LOYAL_EVERY == 0)
    kept = 1 - rate * jnp.where(loyal, c.LOYALTY, 1)
    return kept * last.direction + rate * pull / jnp.abs(pull).mean()


def _count(last: Iterate, local: Linearisation, known: Situation) -> Scalar:
    """How many values to change: ever more until the first success, and then fewer than it."""
    origin, starting = known.origin, last.radius == 0
    best_gain = jnp.maximum(local.gradient * (1 - origin), -local.gradient * origin).max()
    estimate = c.FIRST_COUNT * known.gap / jnp.maximum(best_gain, TINY)
    first = jnp.minimum(estimate, c.LARGEST_FIRST_SHARE * origin.size)
    more = jnp.ceil(jnp.where(starting, first, c.COUNT_GROWTH * last.radius))

    # After a success, drop as many values as its margin can spare.
    won = (local.margin > 0) & (L0.length(last.image - origin) <= last.radius)
    needed = jnp.maximum(c.LEAST_KEPT, known.gap / (known.gap + local.margin))
    after_failure = jnp.where(starting, jnp.inf, last.radius + 1)
    fewer = jnp.where(won, jnp.floor(last.radius * needed), after_failure)
    count = jnp.where(known.found, jnp.minimum(fewer, known.best - 1), more)
    return jnp.clip(count, 1, regions.size(known.region, origin))
