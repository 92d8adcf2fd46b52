"""Rounds of slopes by finite differences, each followed by a line search to the boundary."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Float, Int

from jaxtilt.attacks.methods.from_scores.probes import Survey, direction, direction_count
from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps.bands import components
from jaxtilt.attacks.steps.margins import TINY
from jaxtilt.checks import integer
from jaxtilt.core.shapes import Count, Flag, Image, Key, Logits, Scalar
from jaxtilt.norms import Norm, as_norm, normalize
from jaxtilt.norms.vectors import unblocked
from jaxtilt.pca.basis import Basis

RIVALS = 9
# A round is one query at a base point, the probes around it, and a line search.
ROUNDS, LINE_QUERIES = 12, 9
# The probes go through the directions that they can afford this often.
CYCLES = 1.5
# A probe's amplitude follows the size at which it changes a score by this share of the margin.
SIGNAL, ADAPTATION = 0.005, 1.15
FIRST_AMPLITUDE, AMPLITUDES = 1 / 255, (1e-5, 0.1)
# The first round ends with probes that are repeated at a share of their length. Scores are of no
# use if those miss what the slopes predict by more than a share of their change.
CHECKS, CHECK_LENGTH, MOST_MISFIT = 16, 0.6, 0.25
# The line search widens by this factor until it has crossed the boundary.
GROWTH = 1.4
# A point this far along a direction projects to the best move of a given length.
FAR = 100.0


def from_scores(norm: str = "l2", queries: int = 5000, *, basis: Basis | None = None) -> Attack:
    """Measure the margins' slopes along cosine waves, and cross the boundary that they predict.

    Each query gives one slope of the nine nearest classes at once. A survey of sixteen bands of
    frequencies sends a small budget where most of the gradient is. Within a small `mask` single
    values take the waves' place. Twelve times in a budget, a line search finds the boundary in
    the best direction so far, and later slopes are measured there.

    It gives up after one such round if the scores are too coarse to have slopes, as rounded ones
    are, or if only the top one is given. `evaluate` then goes on with `from_labels`.

    After Chen et al., "ZOO" (2017), and Guo et al., "Simple Black-box Adversarial Attacks" (2019).

    Args:
        norm: any norm.
        queries: the most for one image.
        basis: its components take the place of the waves, as in ``basis.flattest(100)``.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> outcome = jt.attack(jax.random.key(0), from_scores(), model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    components(basis, None)
    return Attack.of(_Search(basis, as_norm(norm)), integer("queries", queries, 1), norm=norm)


class _Line(NamedTuple):
    """The radius being tried, and the surplus at the furthest miss and at the nearest hit."""

    radius: Scalar
    miss: Scalar
    hit: Scalar
    short: Scalar
    over: Scalar


class _State(NamedTuple):
    """`slopes` are those of `_scores`, which were `levels` at `base`.

    `change` and `misfit` are summed over the repeated probes.
    """

    image: Image
    base: Image
    levels: Float[jax.Array, " scores"]
    slopes: Float[jax.Array, " scores *image"]
    rivals: Int[jax.Array, " rivals"]
    amplitude: Scalar
    line: _Line
    survey: Survey
    change: Scalar
    misfit: Scalar


@struct.dataclass
class _Search:
    basis: Basis | None
    norm: Norm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        problem.check_scores()
        if self.basis is not None:
            self.basis.check_fits(problem.image[None])
        others = problem.goal.split(problem.logits)[1]
        rivals = jax.lax.top_k(others, min(RIVALS, len(others) - 1))[1]
        levels, amplitude = _scores(problem, rivals, problem.logits), jnp.float32(FIRST_AMPLITUDE)
        base = _inset(problem, problem.image, amplitude)
        slopes = jnp.zeros((len(levels), *base.shape))
        line, zero = _line(problem, amplitude), jnp.float32(0)
        survey = Survey.of(direction_count(base, self.basis))
        return _State(base, base, levels, slopes, rivals, amplitude, line, survey, zero, zero)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        probe = problem.query(state.image)
        scores = _scores(problem, state.rivals, probe.logits)
        rounds = jnp.clip(problem.steps // (4 * LINE_QUERIES), 1, ROUNDS)
        period = problem.steps // rounds
        probes = jnp.maximum(period - 1 - LINE_QUERIES, period // 2)
        number, place = jnp.divmod(problem.count, jnp.maximum(period, 1))

        def is_check(place: Count) -> Flag:
            before_line = probes - place
            late = (before_line >= 0) & (before_line < 2 * jnp.minimum(CHECKS, probes // 4))
            return (number == 0) & late & (before_line % 2 == 0)

        state = optax.tree.where(place == 0, state._replace(base=state.image, levels=scores), state)
        state = _learn(problem, state, scores, (place > 0) & (place <= probes), is_check(place))
        heading, estimate = self._aim(problem, state)
        narrowed = _narrow(state.line, problem.surplus(probe.logits))
        radius = jnp.where((number > 0) & jnp.isfinite(state.line.hit), state.line.hit, estimate)
        line = optax.tree.where(place > probes, narrowed, state.line)
        line = optax.tree.where(place == probes, _line(problem, radius), line)

        last = place + 1 == period
        radius = jnp.where(last, jnp.minimum(line.radius, GROWTH**2 * estimate), line.radius)
        onward = self.norm.project(problem.image + FAR * heading, problem.image, radius)
        onward = jnp.where(last, _inset(problem, onward, state.amplitude), onward)
        affordable = (rounds * probes / CYCLES).astype(jnp.int32)
        count, repeats = direction_count(state.base, self.basis), is_check(place + 1)
        survey = state.survey.advanced(count, affordable)
        move = state.amplitude * direction(key, problem, state.base, self.basis, survey, affordable)
        move = jnp.where(repeats, CHECK_LENGTH * (state.image - state.base), move)
        image = jnp.where(place < probes, state.base + move, onward)
        survey = optax.tree.where((place < probes) & ~repeats, survey, state.survey)

        flat = (place == probes) & ~state.slopes.any()
        # Rivals tie if a service hides their scores.
        hidden = (len(scores) > 1) & (state.levels == state.levels[0]).all()
        coarse = last & (hidden | (state.misfit >= MOST_MISFIT * state.change))
        return state._replace(image=image, line=line, survey=survey), probe, flat | coarse

    def _aim(self, problem: Problem, state: _State) -> tuple[Image, Scalar]:
        """The slope of the score that is nearest to zero, and how far off that is."""
        free = jax.vmap(unblocked, (0, None))(state.slopes, problem.image)
        gaps = _gaps(problem, state.rivals)
        steepness = jnp.sqrt(jnp.sum(free.reshape(len(gaps), -1) ** 2, 1))
        nearest = jnp.argmax(steepness / gaps)
        unit = normalize(free[nearest])
        distance = gaps[nearest] / (steepness[nearest] + TINY) * self.norm.length(unit)
        return unit * unit.size**0.5, jnp.minimum(distance, self.norm.diameter(unit.size))


def _scores(problem: Problem, rivals: jax.Array, logits: Logits) -> Float[jax.Array, " scores"]:
    """What must rise to about zero: any rival's lead, or else the goal's one objective."""
    goal = problem.goal
    if goal.confidence is not None:
        scores = goal.surplus(logits)[None]
    elif goal.targeted:
        scores = goal.objective(logits)[None] - goal.margin
    else:
        scores = logits[rivals] - logits[goal.classes] - goal.margin
    # A class that the model masks is never the nearest.
    return jnp.maximum(scores, -1 / TINY)


def _gaps(problem: Problem, rivals: jax.Array) -> Float[jax.Array, " scores"]:
    """What each of the `_scores` lacks on the clean image."""
    return jnp.maximum(-_scores(problem, rivals, problem.logits), TINY)


def _learn(problem: Problem, state: _State, scores: jax.Array, probed: Flag, check: Flag) -> _State:
    """Correct the slopes along the move from the base, as in Kaczmarz's method."""
    move, changes = state.image - state.base, scores - state.levels
    errors = changes - jnp.tensordot(state.slopes, move, move.ndim)
    corrections = jnp.where(probed & ~check & move.any(), errors / jnp.sum(move**2), 0)
    slopes = state.slopes + jnp.tensordot(corrections, move, 0)
    faint = jnp.abs(changes[0]) < SIGNAL * -problem.goal.surplus(problem.logits)
    factor = jnp.where(probed & ~check, jnp.where(faint, ADAPTATION, 1 / ADAPTATION), 1)
    gaps = _gaps(problem, state.rivals)
    energy = jnp.sum((changes * gaps.min() / gaps) ** 2) / (jnp.sum(move**2) + TINY)
    return state._replace(
        slopes=slopes,
        survey=optax.tree.where(probed & ~check, state.survey.heard(energy), state.survey),
        amplitude=jnp.clip(factor * state.amplitude, *AMPLITUDES),
        change=state.change + jnp.where(check, jnp.abs(changes[0]), 0),
        misfit=state.misfit + jnp.where(check, jnp.abs(errors[0]), 0),
    )


def _line(problem: Problem, radius: Scalar) -> _Line:
    zero = jnp.float32(0)
    return _Line(radius, zero, jnp.float32(jnp.inf), problem.goal.surplus(problem.logits), zero)


def _narrow(line: _Line, surplus: Scalar) -> _Line:
    """The next radius by false position, kept off the ends so that both of them move."""
    line = optax.tree.where(
        surplus > 0,
        line._replace(hit=line.radius, over=surplus),
        line._replace(miss=line.radius, short=surplus),
    )
    share = jnp.clip(jnp.nan_to_num(line.short / (line.short - line.over)), 0.1, 0.9)
    between = line.miss + share * (line.hit - line.miss)
    return line._replace(radius=jnp.where(jnp.isfinite(line.hit), between, GROWTH * line.miss))


def _inset(problem: Problem, image: Image, amplitude: Scalar) -> Image:
    """With room for a wave, which clipping would distort."""
    return jnp.clip(image, amplitude, 1 - amplitude)
