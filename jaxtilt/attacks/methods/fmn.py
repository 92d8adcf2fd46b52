"""FMN: projected ascent on the margin, in a ball whose radius follows the boundary."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.directions import cosine
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm, normalize
from jaxtilt.norms.linf import LINF
from jaxtilt.norms.vectors import unblocked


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
        norm: "l1", "l2" or "linf". In L1 the projection is onto the ball's part inside the box.
        steps: the steps for one image.
        step_size: the first α, of which the last is a hundredth; by default 1, and 10 in L∞.
        gamma: the first γ; the last is 0.001.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = fmn()
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    if step_size is None:
        step_size = 10 if as_convex_norm(norm) is LINF else 1
    method = _Fmn(
        number("step_size", step_size, 0, strict=True),
        number("gamma", gamma, 0, 1, strict=True),
        as_convex_norm(norm),
    )
    return Attack.of(method, integer("steps", steps, 1), norm=norm)


class _State(NamedTuple):
    image: Image
    radius: Scalar
    best: Scalar


@struct.dataclass
class _Fmn:
    step_size: Scalar
    gamma: Scalar
    norm: ConvexNorm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image, jnp.float32(jnp.inf), jnp.float32(jnp.inf))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        x, progress = problem.image, problem.count / problem.steps
        probe = problem.probe(problem.goal.surplus, state.image)
        surplus, distance = problem.surplus(probe.logits), self.norm.length(state.image - x)
        met = surplus > 0
        best = jnp.where(met, jnp.minimum(distance, state.best), state.best)

        free = unblocked(probe.gradient, state.image)
        slope = jnp.sum(free * self.norm.steepest(free, state.image))
        gamma = cosine(self.gamma, 0.001, progress)
        wider = (1 + gamma) * jnp.where(best < jnp.inf, state.radius, distance - surplus / slope)
        radius = jnp.where(met, jnp.minimum((1 - gamma) * state.radius, best), wider)
        radius = jnp.fmin(radius, regions.diameter(problem.mask, x, self.norm))

        move = self.step_size * cosine(1, 0.01, progress) * normalize(free)
        return _State(self.norm.project(state.image + move, x, radius), radius, best), probe, False
