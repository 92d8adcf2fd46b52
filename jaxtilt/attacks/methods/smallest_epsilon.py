"""Turn an attack with a fixed ε into one that looks for each image's smallest ε."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.protocol import UNCAPPED, Attack, PerImage, Probe, Problem, State
from jaxtilt.attacks.steps import regions
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.norms import Norm, as_norm


def smallest_epsilon(method: Attack, *, growth: float = 2, bisections: int = 6) -> Attack:
    """Run `method` at its own ε, and at ever larger ones until it succeeds; then bisect.

    This is how Carlini and Wagner (2017) give FGSM and BIM a distance.

    Args:
        method: a bounded attack. Leave its step size to follow ε.
        growth: the factor from one ε to the next. Keep it near 1 for a targeted FGSM, which
            succeeds only within a window of ε.
        bisections: the runs after the first success.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = smallest_epsilon(jt.attacks.fgsm(0.01))
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.07
    """
    if not isinstance(method, Attack) or method.epsilon is None:
        raise TypeError("method must be an attack with an epsilon, such as bim(0.001)")
    first = method.epsilon.values if isinstance(method.epsilon, PerImage) else method.epsilon
    number("the first epsilon", first.min(), 0, strict=True)
    search = _Search(method, number("growth", growth, 1.01), integer("bisections", bisections))
    return Attack.of(search, UNCAPPED, norm=method.norm)


class _State(NamedTuple):
    """The run at `epsilon` is `age` steps old. `low` has failed, and `high` has succeeded."""

    image: Image
    inner: State
    age: Count
    epsilon: Scalar
    low: Scalar
    high: Scalar
    bisected: Count


@struct.dataclass
class _Search:
    method: Attack
    growth: Scalar
    bisections: Count

    @property
    def norm(self) -> Norm:
        return as_norm(self.method.norm)

    def init(self, key: Key, problem: Problem) -> _State:
        epsilon, zero = jnp.asarray(self.method.epsilon), jnp.int32(0)
        image, inner = self._begin(key, problem, epsilon)
        return _State(image, inner, zero, epsilon, jnp.float32(0), jnp.float32(jnp.inf), zero)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        step_key, begin_key = jax.random.split(key)
        bounded = replace(problem, count=state.age, steps=self.method.steps, epsilon=state.epsilon)
        inner = state.inner._replace(image=state.image)
        inner, probe, gave_up = self.method.step(step_key, bounded, inner)
        image = self.norm.project(inner.image, problem.image, state.epsilon)
        onwards = state._replace(image=image, inner=inner, age=state.age + 1)

        won = problem.surplus(probe.logits) > 0
        low, high = (
            jnp.where(won, state.low, state.epsilon),
            jnp.where(won, state.epsilon, state.high),
        )
        found = jnp.isfinite(high)
        epsilon = jnp.where(found, (low + high) / 2, self.growth * low)
        begun = self._begin(begin_key, problem, epsilon)
        afresh = _State(*begun, jnp.int32(0), epsilon, low, high, state.bisected + found)

        over = won | gave_up | (state.age >= self.method.steps)
        widest = regions.diameter(problem.mask, image, self.norm)
        done = over & jnp.where(found, state.bisected >= self.bisections, low >= widest)
        return optax.tree.where(over, afresh, onwards), probe, done

    def _begin(self, key: Key, problem: Problem, epsilon: Scalar) -> tuple[Image, State]:
        bounded = replace(problem, count=jnp.int32(0), steps=self.method.steps, epsilon=epsilon)
        inner = self.method.init(key, bounded)
        return self.norm.project(inner.image, problem.image, epsilon), inner
