"""The minimum-norm search behind `evaluate`: annealed rounds along the decision boundary."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.methods.minimum_norm import constants as c
from jaxtilt.attacks.methods.minimum_norm import convex, l1, margin, sparse
from jaxtilt.attacks.methods.minimum_norm.iterates import (
    Iterate,
    Linearisation,
    Schedule,
    Situation,
)
from jaxtilt.attacks.methods.minimum_norm.targets import Pursuit
from jaxtilt.attacks.protocol import MOST_EFFORT, Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.directions import inset
from jaxtilt.attacks.steps.margins import soft_margin
from jaxtilt.attacks.steps.sparsity import sparsity_of
from jaxtilt.checks import integer
from jaxtilt.core.noise import uniform
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, Norm, as_norm
from jaxtilt.norms.l1 import L1


def minimum_norm(norm: str = "l2", *, effort: int = 1) -> Attack:
    """Find the smallest perturbation that meets the goal, in a few dozen gradients.

    The point is ``x + r u``. The direction u is a running mean of the margin's gradients, which
    turns ever more slowly over a round. The radius r follows Newton's method to the boundary,
    ``r ← r - m / ⟨∇m, u⟩``. Only ratios are used, so the scale of the logits does not matter, and
    nor does the distance of the boundary. In L0 the values with the most to gain go to 0 or 1.
    In L1 the point climbs on the sphere of radius r, by exact projections inside the box.

    A round that finds nothing is tried again, and one that has not converged is followed up. The
    manual's page on the minimum-norm search has the equations.

    Args:
        norm: "l0", which counts values, "l1", "l2" or "linf".
        effort: about how many times the default cost to spend. Above 1, further rounds aim at the
            other likely classes from random starts, and a long last one refines the best result.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> outcome = jt.attack(jax.random.key(0), minimum_norm(), model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 3)
    0.1
    """
    search = _Search(integer("effort", effort, 1, MOST_EFFORT), as_norm(norm))
    rounds = 2 * search.effort + c.RETRIES * c.STRETCH**c.MOST_STRETCHES
    return Attack.of(search, rounds * (search.round_lengths[1] + c.OVERTIME), norm=norm)


class _Round(NamedTuple):
    """The round in hand.

    Attributes:
        number: the rounds before it.
        step: its steps so far.
        refining: whether it started from the best point.
        pursuing: whether it follows a round that stalled, and so is hot and long.
        late_distance, late_radius: the best distance and the radius when it was two thirds through.
    """

    number: Count
    step: Count
    refining: Flag
    pursuing: Flag
    late_distance: Scalar
    late_radius: Scalar


class _State(NamedTuple):
    """The first three fields are the last `Iterate`.

    Attributes:
        best, best_distance: the nearest success so far.
        sparsity: of the first gradient.
        early_radius: the smallest radius that any round had when it was a third through.
        pursuit: what is known of a target's distance.
    """

    image: Image
    direction: Image
    radius: Scalar
    best: Iterate
    best_distance: Scalar
    round: _Round
    sparsity: Scalar
    early_radius: Scalar
    pursuit: Pursuit

    @property
    def last(self) -> Iterate:
        return Iterate(self.image, self.direction, self.radius)

    @property
    def found(self) -> Flag:
        return self.best_distance < jnp.inf


@struct.dataclass
class _Search:
    effort: int
    norm: Norm = struct.field(pytree_node=False)

    @property
    def round_lengths(self) -> tuple[int, int]:
        return c.ROUND_LENGTHS.get(self.norm.name, c.ROUND_LENGTHS["l2"])

    @property
    def is_convex(self) -> bool:
        return isinstance(self.norm, ConvexNorm)

    def init(self, key: Key, problem: Problem) -> _State:
        start = Iterate.at(inset(problem.image))
        zero, no, unknown = jnp.int32(0), jnp.bool_(False), jnp.float32(jnp.inf)
        return _State(
            *start,
            best=start,
            best_distance=unknown,
            round=_Round(
                number=zero,
                step=zero,
                refining=no,
                pursuing=no,
                late_distance=unknown,
                late_radius=unknown,
            ),
            sparsity=jnp.float32(0),
            early_radius=unknown,
            pursuit=Pursuit.begin(),
        )

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        """Linearise the model at the last point, keep that if it is the best, and move on."""
        length = self._round_length(state, problem.goal.targeted)
        schedule = _schedule(state.round, length)
        noise = uniform(key, problem.image.shape)
        gap = jnp.abs(problem.goal.surplus(problem.logits))

        probe, local = _linearise(self.norm, problem, state, schedule, gap, noise)
        state = self._remember(problem, state, probe)
        limit = jnp.float32(jnp.inf)
        if problem.goal.targeted and self.is_convex:
            pursuit = state.pursuit.seen(self.norm, state.radius, local.margin, gap)
            state = state._replace(pursuit=pursuit)
            limit = _radius_limit(state, schedule)
        sparsity = sparsity_of(local.gradient, problem.mask)
        known = Situation(
            origin=problem.image,
            region=problem.mask,
            gap=gap,
            targeted=problem.goal.targeted,
            best=state.best_distance,
            limit=limit,
            sparsity=jnp.where(problem.count == 0, sparsity, state.sparsity),
            noise=noise,
        )
        if self.norm is L1:
            following = l1.step(state.last, local, schedule, known)
        elif isinstance(self.norm, ConvexNorm):
            following = convex.step(self.norm, state.last, local, schedule, known)
        else:
            following = sparse.step(state.last, local, schedule, known)

        state = state._replace(**following._asdict(), sparsity=known.sparsity)
        state, over = self._advance(state, length)
        # A long round is followed by a longer one only if it fails.
        stalled = jnp.where(state.round.pursuing, ~state.found, state.pursuit.stalled(length))
        done = over & self._is_last(state, stalled, known.targeted)
        if not self.is_convex:
            done |= state.best_distance == 1
        return optax.tree.where(over, self._next_round(state, stalled, known), state), probe, done

    def _round_length(self, state: _State, targeted: bool) -> Scalar:
        usual, longest = self.round_lengths
        length = usual + (longest - usual) * state.sparsity
        length = jnp.maximum(length, c.TARGETED_LENGTH) if targeted else length
        stretch = jnp.where(state.round.refining, jnp.maximum(self.effort / 2, 1), 1)
        longer = c.STRETCH ** jnp.minimum(state.pursuit.stalls, c.MOST_STRETCHES)
        return jnp.round(length * jnp.where(state.round.pursuing, longer, stretch))

    def _remember(self, problem: Problem, state: _State, probe: Probe) -> _State:
        distance = self.norm.length(state.image - problem.image)
        better = (problem.surplus(probe.logits) > 0) & (distance < state.best_distance)
        improved = state._replace(best=state.last, best_distance=distance)
        return optax.tree.where(better, improved, state)

    def _advance(self, state: _State, length: Scalar) -> tuple[_State, Flag]:
        """Count the step, take the round's two checkpoints, and say whether it is over."""
        round, step = state.round, state.round.step + 1
        early = (step == length // 3) & ~round.refining & ~round.pursuing & self.is_convex
        lagging = early & state.found & (state.radius > c.LAGGING * state.early_radius)
        over = lagging | (step >= length + jnp.where(state.found, 0, c.OVERTIME))

        late = round._replace(late_distance=state.best_distance, late_radius=state.radius)
        round = optax.tree.where(step == 2 * length // 3, late, round)
        least_radius = jnp.minimum(state.early_radius, state.radius)
        return state._replace(
            round=round._replace(step=step),
            early_radius=jnp.where(early, least_radius, state.early_radius),
        ), over

    def _is_last(self, state: _State, stalled: Flag, targeted: bool) -> Flag:
        """Whether the round that is over ends the search."""
        usual = c.L1_CONVERGED if self.norm is L1 else c.CONVERGED
        share = usual + (c.CONVERGED_IF_SPARSE - usual) * state.sparsity
        share = jnp.minimum(share, c.CONVERGED_IF_TARGETED) if targeted else share
        converged = state.best_distance > share * state.round.late_distance
        if targeted:
            # Outside the box the distance stands still while the radius falls.
            converged &= ~stalled & (
                state.radius > c.CONVERGED_IF_TARGETED * state.round.late_radius
            )
        converged |= not self.is_convex
        due = state.round.refining | (state.found & (self.effort == 1))
        return (converged & due) | (state.round.number + 1 >= self.effort + c.RETRIES)

    def _next_round(self, state: _State, stalled: Flag, known: Situation) -> _State:
        """It starts at a random point or, once `effort` rounds are done, at the best so far.

        After a stall it goes on from where the search stands.
        """
        start = known.origin
        if self.is_convex:
            far = c.RESTART_DISTANCE * regions.diameter(known.region, start, self.norm)
            length = self.norm.length(known.noise - 0.5)
            offset = regions.gathered(known.region, known.noise - 0.5, self.norm)
            start += offset * jnp.where(state.found, known.best, far) / length
        number = state.round.number + 1
        refining = state.found & (number >= self.effort) & ~stalled
        first = optax.tree.where(refining, state.best, Iterate.at(start))
        round = state.round._replace(
            number=number, step=jnp.int32(0), refining=refining, pursuing=stalled
        )
        return state._replace(
            **optax.tree.where(stalled, state.last, first)._asdict(),
            round=round,
            # After any other failure the model is treated as the hardest kind.
            sparsity=jnp.where(state.found | stalled, state.sparsity, 1),
            pursuit=state.pursuit.after_round(stalled),
        )


def _schedule(round: _Round, length: Scalar) -> Schedule:
    cooling = length - c.COLD_STEPS
    hottest = jnp.where(round.refining, c.REFINING_TEMPERATURE, 1)
    return Schedule(
        round=round.number,
        step=round.step,
        temperature=hottest * jnp.maximum(1 - round.step / cooling, 0),
        overtime=jnp.maximum(round.step + 1 - cooling, 0),
    )


def _radius_limit(state: _State, schedule: Schedule) -> Scalar:
    """Towards a target: just beyond the best success or, before one, the secant estimate."""
    beyond_best = c.SECANT_LIMIT * state.best.radius
    return jnp.where(state.found, beyond_best, state.pursuit.limit(schedule))


def _linearise(
    norm: Norm, problem: Problem, state: _State, schedule: Schedule, gap: Scalar, noise: Image
) -> tuple[Probe, Linearisation]:
    among = margin.contenders(problem, jnp.where(state.round.refining, 0, schedule.round))
    softness = gap * margin.blend(problem.goal.targeted, schedule.temperature, state.sparsity)
    usual, more = c.WIDTH, c.MORE_WIDTH_IF_SPARSE
    if norm is L1:
        usual, more = c.L1_WIDTH, c.L1_MORE_WIDTH_IF_SPARSE
    # The first gradient is the true one, from which the sparsity is read.
    hottest = jnp.where(problem.count > 0, usual + more * state.sparsity, 0)
    function = partial(soft_margin, problem, among, softness)
    probe = problem.probe(function, state.image, hottest * schedule.temperature**2)
    nudge = regions.within(problem.mask, c.NUDGE * (noise - 0.5))
    gradient = jnp.where(probe.gradient.any(), probe.gradient, nudge)
    return probe, Linearisation(margin.margin(problem, among, probe.logits), gradient)
