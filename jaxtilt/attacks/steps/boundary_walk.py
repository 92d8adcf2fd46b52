"""The rounds of HopSkipJump and CGBA: reach the boundary, estimate its normal there, and move on.

A step makes one query, so the rounds are a state machine. A method says where its points lie.
"""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from jaxtilt.attacks.protocol import Probe, Problem
from jaxtilt.attacks.steps.bands import Bands, Chosen
from jaxtilt.attacks.steps.decisions import Bracket, decide, first_guess, guess, unit
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar

# A fainter probe (as a root mean square) or more halvings would come down to float32's rounding.
FAINTEST_PROBE, MOST_HALVINGS = 1e-4, 17


class Phase(IntEnum):
    """What a query is for."""

    SEEK = 0
    BISECT = 1
    ESTIMATE = 2
    LEAP = 3


class Votes(NamedTuple):
    """Sums over the probes around a point of the boundary, each answered with +1 or -1."""

    signed: Image
    plain: Image
    answers: Scalar

    def add(self, offset: Image, met: Flag) -> "Votes":
        """With one more probe."""
        answer = jnp.where(met, 1.0, -1.0)
        return Votes(self.signed + answer * offset, self.plain + offset, self.answers + answer)

    def normal(self, count: Count) -> Image:
        """The estimate from `count` probes. Less the mean answer, it bears a point a little off."""
        mean = self.answers / jnp.maximum(count, 1)
        return self.signed - jnp.where(jnp.abs(mean) < 1, mean, 0) * self.plain


class Walk(NamedTuple):
    """`anchor` meets the goal. `image` is the query number `age` of its phase."""

    image: Image
    anchor: Image
    normal: Image
    votes: Votes
    bracket: Bracket
    phase: Count
    age: Count
    round: Count


@struct.dataclass
class BoundaryWalk(ABC):
    """Round t estimates the normal from ``samples * sqrt(t)`` probes."""

    samples: Count

    @abstractmethod
    def source(self, problem: Problem) -> tuple[Bands, Chosen | None]:
        """The bands that probes come from, and which of them if not all."""

    @abstractmethod
    def probe_size(self, problem: Problem, walk: Walk) -> Scalar:
        """The root mean square of a probe."""

    @abstractmethod
    def tolerance(self, problem: Problem, walk: Walk) -> Scalar | float:
        """The share of `path` at which bisection ends."""

    @abstractmethod
    def path(self, problem: Problem, walk: Walk, place: Scalar) -> Image:
        """The way that is bisected, from the clean image at 0 to the anchor at 1."""

    @abstractmethod
    def leap(self, problem: Problem, walk: Walk, share: Scalar) -> Image:
        """A move from the anchor along the normal. `share` halves until it meets the goal."""

    def leaps(self, problem: Problem) -> bool:
        """Whether a leap comes between the estimate and the bisection."""
        return True

    def init(self, key: Key, problem: Problem) -> Walk:
        zeros, zero = jnp.zeros_like(problem.image), jnp.int32(0)
        return Walk(
            image=first_guess(key, problem),
            anchor=problem.image,
            normal=zeros,
            votes=Votes(zeros, zeros, jnp.float32(0)),
            bracket=Bracket.below(1),
            phase=jnp.int32(Phase.SEEK),
            age=zero,
            round=zero,
        )

    def step(self, key: Key, problem: Problem, walk: Walk) -> tuple[Walk, Probe, bool]:
        probe, met = decide(problem, walk.image)
        walk = self._answered(problem, walk, met)
        direction = self._direction(key, problem, walk.phase == Phase.SEEK)
        size = jnp.maximum(self.probe_size(problem, walk), FAINTEST_PROBE)
        points = {
            Phase.SEEK: guess(key, problem, direction),
            Phase.BISECT: self.path(problem, walk, walk.bracket.middle),
            Phase.ESTIMATE: walk.anchor + size * direction,
            Phase.LEAP: self.leap(problem, walk, 0.5**walk.age),
        }
        image = walk.image
        for phase, point in points.items():
            image = jnp.where(walk.phase == phase, point, image)
        return walk._replace(image=image), probe, False

    def _answered(self, problem: Problem, walk: Walk, met: Flag) -> Walk:
        """The state after this answer at its image."""
        seeking, bisecting, estimating, leaping = (walk.phase == phase for phase in Phase)
        age, bracket = walk.age + 1, walk.bracket.halved(met)
        narrow = bracket.high - bracket.low <= self.tolerance(problem, walk)
        landed = (seeking | leaping) & met
        bisected = bisecting & (narrow | (age >= MOST_HALVINGS))
        estimated = estimating & (age >= jnp.floor(self.samples * jnp.sqrt(walk.round)))
        stuck = leaping & (age >= MOST_HALVINGS)

        after_estimate = Phase.LEAP if self.leaps(problem) else Phase.BISECT
        phase = jnp.where(estimated, after_estimate, walk.phase)
        phase = jnp.where(bisected, Phase.ESTIMATE, phase)
        phase = jnp.where(landed | stuck, Phase.BISECT, phase)
        boundary = jnp.clip(self.path(problem, walk, bracket.high), 0, 1)
        votes = walk.votes.add(walk.image - walk.anchor, met)
        return Walk(
            image=walk.image,
            anchor=jnp.where(landed, walk.image, jnp.where(bisected, boundary, walk.anchor)),
            normal=jnp.where(estimated, votes.normal(age), walk.normal),
            votes=optax.tree.where(estimating, votes, optax.tree.zeros_like(votes)),
            bracket=optax.tree.where(bisecting, bracket, Bracket.below(1)),
            phase=phase,
            age=jnp.where(phase == walk.phase, age, 0),
            round=walk.round + bisected,
        )

    def _direction(self, key: Key, problem: Problem, seeking: Flag) -> Image:
        bands, chosen = self.source(problem)
        count = bands.count(problem.image)
        in_turn = np.arange(count) == problem.count % count
        chosen = jnp.where(seeking, in_turn, True if chosen is None else chosen)
        return unit(problem, bands.draw(key, problem.image, chosen))
