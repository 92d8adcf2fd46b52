"""σ-zero: descend a smooth stand-in for the L0 norm, and drop the values that stay small."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps.directions import cosine
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Flag, Image, Key, Scalar
from jaxtilt.norms.l0 import L0
from jaxtilt.norms.linf import LINF

_ADAM = optax.scale_by_adam()


def sigma_zero(
    *, steps: int = 100, step_size: float = 1.0, sigma: float = 1e-3, threshold: float = 0.3
) -> Attack:
    """A sparse attack, which counts the values that it changes.

    Adam minimises ``max(-margin, 0) + mean(δ² / (δ² + σ))``. After each step the values of δ below
    τ are set to zero; τ rises while the goal is met and falls while it is not. The loss adds logit
    units to a count, so the result depends on the scale of the logits.

    Cinà et al., "σ-zero: Gradient-based Optimization of ℓ0-norm Adversarial Examples" (2025).

    Args:
        steps: the steps for one image. The paper takes 1,000.
        step_size: Adam's first learning rate, of which the last is a tenth.
        sigma: σ.
        threshold: the first τ.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = sigma_zero()
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    1.0
    """
    method = _SigmaZero(
        number("step_size", step_size, 0, strict=True),
        number("sigma", sigma, 0, strict=True),
        number("threshold", threshold, 0, 1),
    )
    return Attack.of(method, integer("steps", steps, 1), norm="l0")


class _State(NamedTuple):
    image: Image
    threshold: Scalar
    adam: optax.OptState


@struct.dataclass
class _SigmaZero:
    step_size: Scalar
    sigma: Scalar
    threshold: Scalar

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image, self.threshold, _ADAM.init(problem.image))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        x, delta = problem.image, state.image - problem.image
        probe = problem.probe(problem.goal.surplus, state.image)
        met = problem.surplus(probe.logits) > 0
        gradient = jax.grad(lambda d: jnp.mean(d**2 / (d**2 + self.sigma)))(delta)
        gradient -= jnp.where(met, 0, probe.gradient)
        peak = LINF.length(gradient)
        update, adam = _ADAM.update(gradient / jnp.where(peak > 0, peak, 1), state.adam)

        rate = self.step_size * cosine(1, 0.1, problem.count / problem.steps)
        threshold = jnp.clip(state.threshold + jnp.where(met, 0.01, -0.01) * rate, 0, 1)
        image = jnp.clip(state.image - rate * update, 0, 1)
        image = jnp.where(jnp.abs(image - x) < threshold, x, image)
        return _State(image, threshold, adam), probe, met & (L0.length(delta) == 1)
