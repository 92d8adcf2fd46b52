"""The function that the minimum-norm search climbs."""

import jax
import jax.numpy as jnp

from jaxtilt.attacks.methods.minimum_norm import constants as c
from jaxtilt.attacks.protocol import Problem
from jaxtilt.attacks.steps.margins import Classes
from jaxtilt.core.shapes import Count, Logits, Scalar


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


def margin(problem: Problem, among: Classes, logits: Logits) -> Scalar:
    """The hard margin among these classes, shifted as the judge sees the whole goal."""
    goal = problem.goal
    behind = goal.surplus(logits) - goal.surplus(jnp.where(among, logits, -jnp.inf))
    return problem.surplus(logits) - behind
