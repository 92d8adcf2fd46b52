"""The functions of the logits that a bounded attack may climb, for targeted and other goals."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtilt.goals import Goal

Loss = Callable[[Goal, jax.Array], jax.Array]


def log_odds(goal: Goal, logits: jax.Array) -> jax.Array:
    """The cross-entropy's direction, from a form that does not saturate."""
    return goal.objective(logits)


def cross_entropy(goal: Goal, logits: jax.Array) -> jax.Array:
    """The cross-entropy as it is usually written.

    In float32 its gradient loses the label's term once that logit leads by 17, and is exactly zero
    once it leads by about 90. That is how a model with huge logits comes to look robust.
    """
    if goal.distribution is not None:
        return goal.loss(logits)
    log_probability = goal.split(jax.nn.log_softmax(logits))[0]
    return log_probability if goal.targeted else -log_probability


def margin(goal: Goal, logits: jax.Array) -> jax.Array:
    """The difference of logits of Carlini and Wagner (2017)."""
    return goal.surplus(logits)


def dlr(goal: Goal, logits: jax.Array, rival: jax.Array) -> jax.Array:
    """The targeted difference of logits ratio, ``(z_t - z_y) / (z_(1) - (z_(3) + z_(4)) / 2)``.

    t is `rival` and y the label; for a targeted goal, t is the target and y its strongest rival.
    With fewer than four classes there is no denominator.
    """
    lead = goal.surplus(logits) if goal.targeted else logits[rival] - goal.split(logits)[0]
    if len(logits) < 4:
        return lead
    top = jax.lax.top_k(logits, 4)[0]
    spread = top[0] - (top[2] + top[3]) / 2
    return lead / jnp.where(spread > 0, spread, 1)


LOSSES: dict[str, Loss] = {"log_odds": log_odds, "cross_entropy": cross_entropy, "margin": margin}
