"""The function that the minimum-norm search climbs."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool

from jaxtilt.attacks.methods.minimum_norm import constants as c
from jaxtilt.attacks.protocol import Problem
from jaxtilt.core.shapes import Count, Logits, Scalar

Classes = Bool[jax.Array, " classes"]


def contenders(problem: Problem, round: Count) -> Classes:
    """The classes that count in a round: all in the first, then the label and one other."""
    goal, classes = problem.goal, len(problem.logits)
    if goal.targeted or goal.confidence is not None:
        return jnp.ones(classes, bool)
    likeliest = jax.lax.top_k(goal.split(problem.logits)[1], min(classes - 1, c.RIVALS))[1]
    each = jnp.arange(classes)
    return (round == 0) | (each == goal.classes) | (each == likeliest[round % len(likeliest)])


def blend(targeted: bool, temperature: Scalar, sparsity: Scalar) -> Scalar:
    """Within what share of the clean margin a rival's gradient is blended with the leader's."""
    hottest = (c.BLEND_IF_TARGETED if targeted else c.BLEND) + c.MORE_BLEND_IF_SPARSE * sparsity
    return hottest * temperature**2 + c.LEAST_BLEND


def soft_margin(problem: Problem, among: Classes, softness: Scalar, logits: Logits) -> Scalar:
    """The margin, with close rivals blended so that the search can drift to the nearest.

    The first step weighs every class by the inverse of its gap. An unlikely one is near if its
    gradient is steep, as that of a backdoor's class is.
    """
    goal = problem.goal
    if goal.confidence is not None:
        return goal.surplus(logits)
    own, others = goal.split(jnp.where(among, logits, -jnp.inf))
    if goal.targeted:
        softness = jnp.maximum(softness, c.BLEND_OF_SHORTFALL * (others.max() - own))
    scores = (others - others.max()) / (softness + c.TINY)
    if not goal.targeted:
        gaps = jnp.maximum(own - others + goal.margin, c.TINY)
        scores = jnp.where(problem.count == 0, -jnp.log(gaps), scores)
    weights = jax.lax.stop_gradient(jax.nn.softmax(scores))
    lead = jnp.sum(weights * jnp.where(weights > 0, others, 0)) - own
    return -lead if goal.targeted else lead


def margin(problem: Problem, among: Classes, logits: Logits) -> Scalar:
    """The hard margin among these classes, shifted as the judge sees the whole goal."""
    goal = problem.goal
    behind = goal.surplus(logits) - goal.surplus(jnp.where(among, logits, -jnp.inf))
    return problem.surplus(logits) - behind
