"""DeepFool: step to the nearest boundary of the linearised classifier, until one is crossed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps.directions import trusted
from jaxtilt.checks import integer, number, static_integer
from jaxtilt.core.shapes import Flag, Image, Key, Logits, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm
from jaxtilt.norms.vectors import unblocked


def deepfool(
    norm: str = "l2", *, steps: int = 100, overshoot: float = 0.02, rivals: int = 2, pace: float = 3
) -> Attack:
    """Move by ``(1 + η) |f_k| / ‖∇f_k‖`` towards the class k for which that is least.

    f_k is class k's logit minus the label's. The gradient leaves out pixels that the box blocks,
    which saves the many short steps that clipping otherwise causes. A goal with a target or a
    confidence has a single boundary, and takes one gradient per step.

    Moosavi-Dezfooli, Fawzi and Frossard, "DeepFool: a Simple and Accurate Method to Fool Deep
    Neural Networks" (2016).

    Args:
        norm: "l1", "l2" or "linf".
        steps: the most steps for one image.
        overshoot: η.
        rivals: how many classes to consider at each step, those with the highest logits. Each
            costs a gradient. The paper takes 9.
        pace: no step covers more than the path's estimated length divided by this. The paper has
            no such limit (1), and its long first step overshoots a curved boundary by 10 to 20%.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = deepfool()
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    method = _DeepFool(
        number("overshoot", overshoot, 0),
        number("pace", pace, 1),
        static_integer("rivals", rivals, 1),
        as_convex_norm(norm),
    )
    return Attack.of(method, integer("steps", steps, 1), norm=norm)


class _State(NamedTuple):
    image: Image


@struct.dataclass
class _DeepFool:
    overshoot: Scalar
    pace: Scalar
    rivals: int = struct.field(pytree_node=False)
    norm: ConvexNorm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        x, goal = state.image, problem.goal

        def leads(logits: Logits) -> jax.Array:
            if goal.targeted or goal.confidence is not None:
                return goal.surplus(logits)[None]
            own, others = goal.split(logits)
            return jax.lax.top_k(others, min(self.rivals, len(logits) - 1))[0] - own - goal.margin

        def approach(lead: Scalar, gradient: Image) -> Scalar:
            direction = unblocked(self.norm.steepest(gradient, x), x)
            slope = jnp.sum(gradient * direction)
            return jnp.where(slope > 0, -lead / slope, jnp.inf)

        probe = problem.probe(leads, x)
        # A separate judge's verdict shifts all the boundaries alike.
        surplus, own = problem.surplus(probe.logits), leads(probe.logits)
        distances = jax.vmap(approach)(own - own[0] + surplus, probe.gradient)
        ahead = distances.min()
        done = (surplus > 0) | jnp.isinf(ahead)
        covered = self.norm.length(x - problem.image)
        ahead = trusted(ahead, problem, self.norm)
        size = (1 + self.overshoot) * jnp.minimum(ahead, (covered + ahead) / self.pace)
        # Without this small push, steps that shrink with the gap may never close it.
        size += 1e-3 * covered
        move = self.norm.stride(probe.gradient[distances.argmin()], x, x, size)
        return _State(jnp.where(done, x, x + move)), probe, done
