"""What the runs so far say about each class, and so which to aim at next, or whether to stop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtilt.attacks.methods.multitargeted import constants as c
from jaxtilt.attacks.protocol import Problem
from jaxtilt.core.shapes import Count, Flag, Logits, Scalar

PerClass = Float[jax.Array, " classes"]


class Evidence(NamedTuple):
    """The goal's own class stands for a run against all classes at once.

    Attributes:
        leads: the most that each class has led the label by, at any point; negative so far.
        runs: how many runs have aimed at it.
        disagreement: between a run's result and its class's earlier best; infinite until a class
            has had two runs.
    """

    leads: PerClass
    runs: PerClass
    disagreement: Scalar

    @staticmethod
    def none(classes: int) -> "Evidence":
        """Before the first step."""
        unknown = jnp.full(classes, -jnp.inf, jnp.float32)
        return Evidence(unknown, jnp.zeros(classes, jnp.float32), jnp.float32(jnp.inf))

    def after_run(self, target: Count, change: Scalar) -> "Evidence":
        """A run is over, whose result differed by `change` from its target's earlier best."""
        mean = (1 - c.DISAGREEMENT_RATE) * self.disagreement + c.DISAGREEMENT_RATE * change
        latest = jnp.where(jnp.isinf(self.disagreement), change, mean)
        return self._replace(
            runs=self.runs + (jnp.arange(len(self.runs)) == target),
            disagreement=jnp.where(entry(self.runs, target) > 0, latest, self.disagreement),
        )

    def next_target(self, problem: Problem, effort: int) -> tuple[Count, Flag]:
        """The class for the next run, and whether it is worth one.

        The nearest classes are screened first. Then the turn goes to the highest hope: a lead, plus
        a doubt that shrinks with the root of its runs. A hope below zero is not worth a run.
        """
        goal = problem.goal
        gap = jnp.abs(goal.surplus(problem.logits))
        own = jnp.arange(len(self.runs)) == goal.classes
        rise = jnp.fmax(self.leads - leads(problem, problem.logits, -gap), gap)
        doubt = c.DOUBT_PER_DISAGREEMENT * self.disagreement + c.DOUBT_PER_RISE * rise
        hopes = self.leads + doubt * jnp.sqrt(effort / jnp.maximum(self.runs, 1))
        if goal.targeted or goal.confidence is not None:
            return goal.classes, entry(hopes, goal.classes) >= 0

        rivals = ~own & (self.leads > -jnp.inf)
        unscreened = rivals & (self.runs == 0) & (self.runs.sum() <= c.SCREENED * effort)
        by_lead = unscreened.any() | jnp.isinf(self.disagreement)
        among = jnp.where(unscreened.any(), unscreened, rivals)
        scores = jnp.where(among, jnp.where(by_lead, self.leads, hopes), -jnp.inf)
        return scores.argmax(), by_lead | (scores.max() >= 0)


def leads(problem: Problem, logits: Logits, surplus: Scalar) -> PerClass:
    """The goal's `surplus` at some logits, if each class in turn were the label's only rival."""
    others = problem.goal.split(logits)[1]
    own = jnp.arange(len(logits)) == problem.goal.classes
    return surplus - jnp.where(own, 0, others.max() - others)


def entry(values: PerClass, number: Count) -> Scalar:
    """``values[number]``, without the gather that is slow to compile under ``vmap``."""
    return jnp.where(jnp.arange(len(values)) == number, values, 0).sum()
