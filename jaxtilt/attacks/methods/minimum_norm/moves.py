"""The moves of `minimum_norm`: one for L2 and L∞, and one for L0.

Both keep a `guide`, a running mean of gradients that says which way to go, apart from a `radius`
that says how far. They use only ratios, so neither the scale of the logits nor the distance of the
boundary matters. The constants were chosen on training images of MNIST and CIFAR-10.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtilt.attacks.steps.directions import unblocked
from jaxtilt.attacks.steps.thresholds import largest
from jaxtilt.norms import length, normalize


class Move(NamedTuple):
    """A point and how it was made. A `radius` of zero starts a round; in L0 it is a count."""

    image: jax.Array
    guide: jax.Array
    radius: jax.Array


class Sight(NamedTuple):
    """What a move is chosen from.

    Attributes:
        origin: the clean image.
        gap: the margin that the clean image lacks.
        margin: the margin at the last point, negative short of the goal.
        gradient: its gradient, never all zero.
        best: the smallest distance so far; infinite before the first success.
        round: the rounds before this one.
        age: the steps taken in this round.
        heat: falls from at most 1 to 0 over the round.
        overtime: the steps since the heat ran out.
        roughness: 0 for an ordinary model, up to 1 where a few values hold most of the gradient.
        noise: fresh uniform numbers in [0, 1), one per value.
        targeted: whether the goal is one class, and not the nearest.
    """

    origin: jax.Array
    gap: jax.Array
    margin: jax.Array
    gradient: jax.Array
    best: jax.Array
    round: jax.Array
    age: jax.Array
    heat: jax.Array
    overtime: jax.Array
    roughness: jax.Array
    noise: jax.Array
    targeted: bool


def dense_move(norm: str, last: Move, sight: Sight) -> Move:
    """Turn the guide towards the gradient, and set the radius by a Newton step on the margin."""
    x, heat, rough = sight.origin, sight.heat, sight.roughness
    # A value that starts at its bound can only leave it, and come back.
    returning = jnp.sign(sight.gradient) * last.guide < 0
    gradient = jnp.where(returning, sight.gradient, unblocked(sight.gradient, x))
    # Sharp turns find the nearest of many boundaries. Towards one far class they only zigzag.
    turn = heat if sight.targeted else 4 * heat**2
    if norm == "l2":
        # The small entries of a rough gradient mark values that matter once they have moved far.
        pull = normalize(_flattened(gradient, 1 - 0.9 * rough * heat**1.5))
        rate = (1 - rough) * turn * heat + rough * heat + 0.02
        guide = normalize(unblocked(last.guide + rate * pull, x))
    else:
        pull = _flattened(gradient, 0.25)
        rate = (turn / 2 + 0.02) / jnp.maximum(jnp.abs(pull).mean(), 1e-30)
        guide = unblocked(jnp.clip(last.guide + rate * pull, -1, 1), x)

    reached = x + last.radius * guide
    slope = jnp.sum(jnp.where((reached >= 0) & (reached <= 1), gradient * guide, 0))
    newton = -sight.margin / jnp.maximum(slope, 1e-30)
    # Aim just beyond the boundary, and ever further if the round is over without a success.
    radius = (last.radius + newton) * (1 + 5e-4 * (1 + sight.overtime) ** 2)
    trust = 1.03 + 0.3 * heat
    # While the guide still turns, a target is missed for want of aim more than of reach.
    haste = jnp.maximum(rough, (1 - heat) ** 3) if sight.targeted else 1
    growth = jnp.where(sight.best < jnp.inf, trust, 1.1 + 0.4 * haste)
    radius = jnp.clip(radius, last.radius / trust, last.radius * growth)

    widest = length(jnp.ones_like(x), norm)
    first = jnp.minimum(
        sight.gap / jnp.maximum(slope, 1e-30), (0.15 if norm == "l2" else 0.3) * widest
    )
    radius = jnp.where(last.radius == 0, first, jnp.minimum(radius, 4 * widest))
    return Move(x + radius * guide, guide, radius)


def sparse_move(last: Move, sight: Sight) -> Move:
    """Send the values with the most to gain to 0 or 1: fewer than the best success changed.

    A gradient says little about a value that stands at an extreme. So every other point is a trial
    of the chosen values and the runners-up, at random strengths, whose gradient ranks them.
    """
    x, margin, gap = sight.origin, sight.margin, sight.gap
    pull, rate = _flattened(sight.gradient, 0.5), 0.075 + 0.15 * sight.heat
    # Deep models reward loyalty to the values already chosen and shallow ones do not: try both.
    kept = 1 - rate * jnp.where((last.image != x) & (sight.round % 3 == 0), 0.8, 1)
    guide = kept * last.guide + rate * pull / jnp.abs(pull).mean()
    extreme = (guide > 0).astype(jnp.float32)
    scores = guide**2 * jnp.abs(extreme - x)

    gain = jnp.maximum(sight.gradient * (1 - x), -sight.gradient * x).max()
    first = jnp.minimum(2 * gap / jnp.maximum(gain, 1e-30), 0.03 * x.size)
    more = jnp.ceil(jnp.where(last.radius == 0, first, 1.4 * last.radius))
    # After a success, drop as many values as its margin can spare.
    won = (margin > 0) & (length(last.image - x, "l0") <= last.radius)
    spared = jnp.floor(last.radius * jnp.maximum(0.6, gap / (gap + margin)))
    fewer = jnp.where(won, spared, jnp.where(last.radius == 0, jnp.inf, last.radius + 1))
    count = jnp.where(sight.best < jnp.inf, jnp.minimum(fewer, sight.best - 1), more)
    count = jnp.clip(count, 1, x.size)

    chosen, near = jax.vmap(largest, (None, 0))(scores, jnp.stack([count, 6 * count]))
    strength = jnp.where(chosen, 1 - 0.7 * sight.noise, jnp.where(near, sight.noise / 2, 0))
    trial = (sight.age % 2 == 0) & (sight.heat > 0.15)
    image = jnp.where(trial, x + strength * (extreme - x), jnp.where(chosen, extreme, x))
    return Move(image, guide, count)


def _flattened(vector: jax.Array, power: jax.Array | float) -> jax.Array:
    peak = jnp.maximum(length(vector, "linf"), 1e-37)
    return jnp.sign(vector) * (jnp.abs(vector) / peak) ** power
