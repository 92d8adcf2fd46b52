"""Carlini and Wagner's three attacks on their published schedules."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.methods.carlini_wagner import tanh_adam
from jaxtilt.attacks.methods.carlini_wagner.tanh_adam import Descent
from jaxtilt.attacks.methods.carlini_wagner.warm import by_unit, published_norm
from jaxtilt.attacks.protocol import UNCAPPED, Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.norms import Norm
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.linf import LINF
from jaxtilt.norms.vectors import ranks

# Steps for each c, values of c, learning rate and first c, as in the authors' code.
PUBLISHED = {
    "l2": (10_000, 9, 0.01, 1e-3),
    "linf": (1000, 21, 5e-3, 1e-5),
    "l0": (1000, 31, 0.01, 1e-3),
}
# The authors' L∞ attack ends once τ is no larger than this.
LEAST_TAU = 1 / 256


def carlini_wagner_literal(
    norm: str = "l2",
    *,
    steps: int | None = None,
    searches: int | None = None,
    learning_rate: float | None = None,
    constant: float | None = None,
    per_pixel: bool = False,
) -> Attack:
    """`carlini_wagner` as published: one learning rate, and a full run of Adam for each c.

    It takes a hundred times as many steps or more, and its settings suit models of ordinary scale.

    - L2: each run starts at the clean image, and ends early if a tenth of its steps gains nothing.
      c grows tenfold until a run succeeds, and is then bisected.
    - L∞: c doubles after a run that fails. A success within τ shrinks τ by 0.9, down to 1/256.
    - L0: likewise, but a success freezes the few values with the least ``|δ_i ∂f/∂x_i|``.

    Args:
        norm: "l2", "linf" or "l0".
        steps: the most steps for one c; by default 10,000 in L2, and 1,000 otherwise.
        searches: how many values of c to try; by default 9 in L2, 21 in L∞ and 31 in L0.
        learning_rate: Adam's; by default 0.01, and 0.005 in L∞.
        constant: the first c; by default 0.001, and 0.00001 in L∞.
        per_pixel: as for `carlini_wagner`.
    """
    measure = published_norm(norm, per_pixel)
    given = zip((steps, searches, learning_rate, constant), PUBLISHED[norm], strict=True)
    run, runs, rate, first = (published if value is None else value for value, published in given)
    schedule = _Schedule(
        integer("steps", run, 1),
        integer("searches", runs, 1),
        number("learning_rate", rate, 0, strict=True),
        number("constant", first, 0, strict=True),
    )
    if measure is L2:
        return Attack.of(_Bisection(schedule), schedule.steps * schedule.searches, norm=norm)
    return Attack.of(_Tightening(schedule, measure, bool(per_pixel)), UNCAPPED, norm=norm)


class _Schedule(NamedTuple):
    steps: Count
    searches: Count
    learning_rate: Scalar
    constant: Scalar


class _Run(NamedTuple):
    """Adam's progress with one c. `checked` is the loss when it was last looked at."""

    descent: Descent
    age: Count
    checked: Scalar
    succeeded: Flag


def _begin(image: Image) -> _Run:
    return _Run(tanh_adam.begin(image), jnp.int32(0), jnp.float32(jnp.inf), jnp.bool_(False))


def _hinge(problem: Problem, image: Image) -> tuple[Probe, jax.Array, jax.Array]:
    """The probe, and the value and gradient of ``max(f, -κ) + κ``."""
    probe = problem.probe(problem.goal.surplus, image)
    shortfall = jnp.maximum(-problem.surplus(probe.logits), 0)
    return probe, shortfall, jnp.where(shortfall > 0, -probe.gradient, 0)


class _Bracket(NamedTuple):
    image: Image
    run: _Run
    c: Scalar
    low: Scalar
    high: Scalar
    searched: jax.Array


@struct.dataclass
class _Bisection:
    schedule: _Schedule

    def init(self, key: Key, problem: Problem) -> _Bracket:
        x, c = problem.image, self.schedule.constant
        return _Bracket(x, _begin(x), c, jnp.float32(0), jnp.float32(jnp.inf), jnp.int32(0))

    def step(self, key: Key, problem: Problem, state: _Bracket) -> tuple[_Bracket, Probe, Flag]:
        x, delta, run, c = problem.image, state.image - problem.image, state.run, state.c
        probe, shortfall, gradient = _hinge(problem, state.image)
        loss = jnp.sum(delta**2) + c * shortfall
        due = run.age % jnp.maximum(self.schedule.steps // 10, 1) == 0
        over = (due & (loss > 0.9999 * run.checked)) | (run.age + 1 >= self.schedule.steps)
        run = _Run(
            tanh_adam.descend(run.descent, 2 * delta + c * gradient, self.schedule.learning_rate),
            run.age + 1,
            jnp.where(due, loss, run.checked),
            run.succeeded | (shortfall == 0),
        )
        onwards = state._replace(image=tanh_adam.pixels(run.descent.w, x), run=run)

        low, high = jnp.where(run.succeeded, state.low, c), jnp.where(run.succeeded, c, state.high)
        c = jnp.where(jnp.isinf(high), 10 * c, (low + high) / 2)
        afresh = _Bracket(x, _begin(x), c, low, high, state.searched + 1)
        done = over & (afresh.searched >= self.schedule.searches)
        done |= (problem.count == 0) & ~gradient.any()
        return optax.tree.where(over & ~done, afresh, onwards), probe, done


class _Limits(NamedTuple):
    """L∞ lowers `tau`, and L0 shrinks `free`, a mask of units."""

    image: Image
    descent: Descent
    age: Count
    failures: Count
    tau: Scalar
    free: jax.Array


@struct.dataclass
class _Tightening:
    schedule: _Schedule
    norm: Norm = struct.field(pytree_node=False)
    per_pixel: bool = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _Limits:
        x, zero = problem.image, jnp.int32(0)
        free = by_unit(regions.within(problem.mask, jnp.ones_like(x)), self.per_pixel) > 0
        return _Limits(x, tanh_adam.begin(x), zero, zero, jnp.float32(1), free)

    def step(self, key: Key, problem: Problem, state: _Limits) -> tuple[_Limits, Probe, Flag]:
        x, delta = problem.image, state.image - problem.image
        probe, shortfall, gradient = _hinge(problem, state.image)
        c, won = self.schedule.constant * 2.0**state.failures, shortfall == 0
        if self.norm is LINF:
            excess = jnp.maximum(jnp.abs(delta) - state.tau, 0)
            penalty = jnp.sign(delta) * (excess > 0)
            won &= excess.sum() < 1e-4 * c
            tighter = state._replace(tau=0.9 * jnp.minimum(state.tau, LINF.length(delta)))
        else:
            penalty = 2 * delta
            tighter = state._replace(free=self._freeze(state.free, delta, probe))
        tighter = tighter._replace(descent=tanh_adam.begin(state.image), age=jnp.int32(0))

        over = state.age + 1 >= self.schedule.steps
        rate = self.schedule.learning_rate
        onwards = state._replace(
            descent=tanh_adam.descend(state.descent, penalty + c * gradient, rate),
            age=jnp.where(over, 0, state.age + 1),
            failures=state.failures + over,
        )
        state = optax.tree.where(won, tighter, onwards)
        image = jnp.where(state.free, tanh_adam.pixels(state.descent.w, x), x)
        done = (state.failures >= self.schedule.searches) | ~state.free.any()
        done |= state.tau <= LEAST_TAU
        done |= (problem.count == 0) & ~gradient.any()
        return state._replace(image=image), probe, done

    def _freeze(self, free: jax.Array, delta: Image, probe: Probe) -> jax.Array:
        """Up to 0.3 √changed units, ending with the first whose importance is above 0.01."""
        change = by_unit(delta, self.per_pixel)
        importance = jnp.where(free, change * by_unit(probe.gradient, self.per_pixel), jnp.inf)
        most = jnp.maximum(0.3 * jnp.sqrt(jnp.sum(change >= 1e-4)), 1)
        return free & (ranks(-importance) >= jnp.minimum(most, jnp.sum(importance <= 0.01) + 1))
