"""The functions of the logits that a bounded attack may climb, for targeted and other goals."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtilt.attacks.goals import Goal
from jaxtilt.core.shapes import Count, Logits, Scalar

Loss = Callable[[Goal, Logits], Scalar]

# A class that trails by more than this many times the winner's lead may be masked.
FARTHEST_RIVAL = 16
# Only a mask is this far from the other logits. Dividing by its square would underflow.
MASKED_BEYOND = 1e15


def spread(logits: Logits) -> Scalar:
    """The scale of one image's logits: their range, less what masking a class adds to it."""
    first, second = jax.lax.top_k(logits, 2)[0]
    return jnp.nan_to_num(jnp.minimum(jnp.ptp(logits), FARTHEST_RIVAL * (first - second)), posinf=0)


def log_odds(goal: Goal, logits: Logits) -> Scalar:
    """The cross-entropy's direction, from a form that does not saturate."""
    return goal.objective(logits)


def cross_entropy(goal: Goal, logits: Logits) -> Scalar:
    """The cross-entropy as it is usually written.

    In float32 its gradient loses the label's term once that logit leads by 17, and is exactly zero
    once it leads by about 90. That is how a model with huge logits comes to look robust.
    """
    if goal.distribution is not None:
        return goal.loss(logits)
    log_probability = goal.split(jax.nn.log_softmax(logits))[0]
    return log_probability if goal.targeted else -log_probability


def margin(goal: Goal, logits: Logits) -> Scalar:
    """The difference of logits of Carlini and Wagner (2017)."""
    return goal.surplus(logits)


def dlr(goal: Goal, logits: Logits, rival: Count) -> Scalar:
    """The targeted difference of logits ratio, ``(z_t - z_y) / (z_(1) - (z_(3) + z_(4)) / 2)``.

    t is `rival` and y the label; for a targeted goal, t is the target and y its strongest rival.
    With fewer than four classes, masked ones aside, there is no denominator.
    """
    lead = goal.surplus(logits) if goal.targeted else logits[rival] - goal.split(logits)[0]
    if len(logits) < 4:
        return lead
    top = jax.lax.top_k(logits, 4)[0]
    scale = top[0] - (top[2] + top[3]) / 2
    return lead / jnp.where((scale > 0) & (scale < MASKED_BEYOND), scale, 1)


LOSSES: dict[str, Loss] = {"log_odds": log_odds, "cross_entropy": cross_entropy, "margin": margin}
