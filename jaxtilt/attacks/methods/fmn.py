"""FMN: projected ascent on the margin, in a ball whose radius follows the boundary."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps.directions import BALLS, cosine, unblocked
from jaxtilt.checks import integer, number, one_of
from jaxtilt.norms import length, normalize, project


def fmn(
    norm: str = "l2", *, steps: int = 100, step_size: float | None = None, gamma: float = 0.05
) -> Attack:
    """The fast minimum-norm attack.

    Each step adds ``α ∇L / ‖∇L‖₂`` and projects onto the ε ball. Until the first success ε is a
    linear estimate of the boundary's distance. After it, ε is multiplied by ``1 - γ`` if the last
    point met the goal and by ``1 + γ`` if not. α and γ fall along a cosine.

    Here the estimate leaves out the pixels that the box blocks, and aims γ beyond the boundary.
    Without that the search creeps up to the boundary and never crosses it on a fifth of MNIST.

    Pintor et al., "Fast Minimum-norm Adversarial Attacks through Adaptive Norm Constraints" (2021).

    Args:
        norm: "l2" or "linf".
        steps: the steps for one image.
        step_size: the first α, of which the last is a hundredth; by default 1 in L2 and 10 in L∞.
        gamma: the first γ; the last is 0.001.
    """
    if step_size is None:
        step_size = 1 if norm == "l2" else 10
    method = _Fmn(
        number("step_size", step_size, 0, strict=True),
        number("gamma", gamma, 0, 1, strict=True),
        one_of("norm", norm, BALLS),
    )
    return Attack.of(method, integer("steps", steps, 1), norm=norm)


class _State(NamedTuple):
    image: jax.Array
    radius: jax.Array
    best: jax.Array


@struct.dataclass
class _Fmn:
    step_size: jax.Array
    gamma: jax.Array
    norm: str = struct.field(pytree_node=False)

    def init(self, key: jax.Array, problem: Problem) -> _State:
        return _State(problem.image, jnp.float32(jnp.inf), jnp.float32(jnp.inf))

    def step(self, key: jax.Array, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        x, progress = problem.image, problem.count / problem.steps
        probe = problem.probe(problem.goal.surplus, state.image)
        assert probe.gradient is not None
        surplus, distance = problem.surplus(probe.logits), length(state.image - x, self.norm)
        met = surplus > 0
        best = jnp.where(met, jnp.minimum(distance, state.best), state.best)

        free = unblocked(probe.gradient, state.image)
        slope = jnp.sum(free * (normalize(free) if self.norm == "l2" else jnp.sign(free)))
        gamma = cosine(self.gamma, 0.001, progress)
        wider = (1 + gamma) * jnp.where(best < jnp.inf, state.radius, distance - surplus / slope)
        radius = jnp.where(met, jnp.minimum((1 - gamma) * state.radius, best), wider)
        radius = jnp.fmin(radius, length(jnp.ones_like(x), self.norm))

        move = self.step_size * cosine(1, 0.01, progress) * normalize(free)
        return _State(project(state.image + move, x, self.norm, radius), radius, best), probe, False
