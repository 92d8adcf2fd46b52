"""The soft margin that `evaluate`'s searches climb."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool

from jaxtilt.attacks.protocol import Problem
from jaxtilt.core.shapes import Logits, Scalar

# Keeps a quotient finite.
TINY = 1e-30
# Towards a target, rivals within this share of the margin that is still lacking are always blended.
BLEND_OF_SHORTFALL = 0.5

Classes = Bool[jax.Array, " classes"]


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
        softness = jnp.maximum(softness, BLEND_OF_SHORTFALL * (others.max() - own))
    scores = (others - others.max()) / (softness + TINY)
    if not goal.targeted:
        gaps = jnp.maximum(own - others + goal.margin, TINY)
        scores = jnp.where(problem.count == 0, -jnp.log(gaps), scores)
    weights = jax.lax.stop_gradient(jax.nn.softmax(scores))
    lead = jnp.sum(weights * jnp.where(weights > 0, others, 0)) - own
    return -lead if goal.targeted else lead
