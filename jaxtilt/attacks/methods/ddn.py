"""DDN: ascend the loss on a sphere whose radius shrinks after a success and grows otherwise."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.directions import any_direction, cosine
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms import normalize
from jaxtilt.norms.l2 import L2


def ddn(*, steps: int = 100, radius: float = 1.0, gamma: float = 0.05) -> Attack:
    """The decoupled direction and norm attack, for a small L2 distance.

    Each step adds ``α ∇L / ‖∇L‖`` to the perturbation and rescales it to ε, with α falling from 1
    to 0.01. ε is multiplied by ``1 - γ`` if the last point met the goal, and by ``1 + γ`` if not.
    So it can move by a factor of about 130 in 100 steps: a tilted model needs a smaller `radius`.

    Rony et al., "Decoupling Direction and Norm for Efficient Gradient-Based L2 Adversarial Attacks
    and Defenses" (2019).

    Args:
        steps: the steps for one image.
        radius: the first ε.
        gamma: γ.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = ddn()
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    method = _Ddn(
        number("radius", radius, 0, strict=True), number("gamma", gamma, 0, 1, strict=True)
    )
    return Attack.of(method, integer("steps", steps, 1))


class _State(NamedTuple):
    image: Image
    radius: Scalar


@struct.dataclass
class _Ddn:
    radius: Scalar
    gamma: Scalar

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image, self.radius)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        x = problem.image
        probe = problem.probe(problem.goal.objective, state.image)
        met = problem.surplus(probe.logits) > 0
        radius = state.radius * jnp.where(met, 1 - self.gamma, 1 + self.gamma)
        radius = jnp.minimum(radius, regions.diameter(problem.mask, x, L2))
        direction = any_direction(key, probe.gradient, problem.mask)
        move = cosine(1, 0.01, problem.count / problem.steps) * direction
        return _State(x + radius * normalize(state.image - x + move), radius), probe, False
