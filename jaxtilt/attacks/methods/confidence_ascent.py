"""Algorithm 1 of Tanay et al. (2018): follow the normalised gradient until the goal is met."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.tree_util import Partial

from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Flag, Image, Key, Scalar
from jaxtilt.norms import normalize
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.vectors import unblocked


def confidence_ascent(
    step_size: float | None = None, steps: int = 500, pace: float = 6, tolerance: float = 0.004
) -> Attack:
    """Repeat ``x ← clip(x + ε ∇log F_t(x) / ‖∇log F_t(x)‖)`` until the goal is met.

    The paper uses it with ``targeted(classes, confidence=0.95)`` on a calibrated model, and gives
    no ε. No fixed one suits both a plain and a tilted model, so by default each step covers a
    share of the path's estimated length, and the last step is cut back to the goal's boundary.
    The result then does not depend on the model's scale.

    Args:
        step_size: a fixed ε in L2, for the literal algorithm.
        steps: the most steps for one image.
        pace: about how many steps the path is divided into.
        tolerance: how far the result may overshoot the boundary, as a share of its distance.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = confidence_ascent()
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    steps = integer("steps", steps, 1)
    if step_size is not None:
        step = Partial(_fixed_step, number("step_size", step_size, 0, strict=True))
    else:
        tolerance = number("tolerance", tolerance, 0, 1, strict=True)
        step = Partial(_adaptive_step, number("pace", pace, 1), tolerance)
    return Attack(Partial(_init), step, steps)


class _State(NamedTuple):
    """`outside` is the last point short of the goal; `inside` the first beyond it, if `crossed`."""

    image: Image
    outside: Image
    shortfall: Scalar
    inside: Image
    excess: Scalar
    crossed: Flag


def _init(key: Key, problem: Problem) -> _State:
    x, zero = problem.image, jnp.float32(0)
    return _State(x, x, zero, x, zero, jnp.bool_(False))


def _fixed_step(
    step_size: Scalar, key: Key, problem: Problem, state: _State
) -> tuple[_State, Probe, Flag]:
    probe = problem.probe(problem.goal.objective, state.image)
    done = (problem.goal.surplus(probe.logits) > 0) | ~probe.gradient.any()
    return state._replace(image=state.image + step_size * normalize(probe.gradient)), probe, done


def _adaptive_step(
    pace: Scalar, tolerance: Scalar, key: Key, problem: Problem, state: _State
) -> tuple[_State, Probe, Flag]:
    x, goal = state.image, problem.goal
    probe = problem.probe(goal.objective, x)
    surplus = goal.surplus(probe.logits)
    met = surplus > 0

    free = unblocked(probe.gradient, x)
    direction = normalize(free)
    slope = jnp.sum(free * direction)
    covered = L2.length(x - problem.image)
    ahead = jnp.minimum(-surplus / slope, x.size**0.5 / 2)
    # The estimate is of first order, so a path that drags on gets a growing push over the line.
    push = tolerance * (covered + ahead) * jnp.maximum(0.5, problem.count / pace - 1)
    onwards = x + jnp.minimum(ahead + push, (covered + ahead) / pace + push) * direction

    outside, shortfall = jnp.where(met, state.outside, x), jnp.where(met, state.shortfall, -surplus)
    inside, excess = jnp.where(met, x, state.inside), jnp.where(met, surplus, state.excess)
    crossed = state.crossed | met
    # Bisect the last step where its chord meets the boundary, aiming just beyond it.
    chord, allowed = L2.length(inside - outside), tolerance * L2.length(inside - problem.image)
    beyond = excess / (excess + shortfall)
    back = jnp.clip(beyond - allowed / chord / 2, 0.05, 0.95)
    close = crossed & (beyond * chord <= allowed)

    image = jnp.where(crossed, inside + back * (outside - inside), onwards)
    state = _State(image, outside, shortfall, inside, excess, crossed)
    return state, probe, close | (~crossed & (slope == 0))
