"""A search that learns the boundary's normal and tracks its radius with the same queries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Bool

from jaxtilt.attacks.methods.from_labels import constants, geometry
from jaxtilt.attacks.methods.from_labels.sensitivity import Sensitivities, evidence
from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.bands import Bands, Components, Frequencies, components, frequencies
from jaxtilt.attacks.steps.decisions import Bracket, decide, first_guess, guess, rms, unit
from jaxtilt.checks import integer
from jaxtilt.core import noise
from jaxtilt.core.shapes import AnyArray, Count, Flag, Image, Key, Scalar
from jaxtilt.norms import Norm, as_norm
from jaxtilt.norms.linf import LINF
from jaxtilt.pca.basis import Basis

# The perturbation is reweighted by a field that is drawn from this many of the first bands.
FIELD_BANDS = 2


def from_labels(
    norm: str = "l2",
    queries: int = 2000,
    *,
    basis: Basis | None = None,
    weights: AnyArray | None = None,
) -> Attack:
    """The nearest image that meets the goal, found from the predicted class alone.

    The search holds a direction w and the radius r at which it crosses the boundary. Each query is
    at ``r (w + σ u)``, for a random probe u. A success turns w towards u and lowers r, and a
    failure does the opposite. So every answer is close to a whole bit about the normal, and none
    is spent on bisection. Probes come from bands of frequencies. The search learns which bands
    the model is sensitive to, probes those most, and turns by as much as that warrants.

    It paces itself by the budget, so a larger one is not a smaller one continued. For a targeted
    goal, give `jaxtilt.attack` a `start` of the target class, as random images seldom are.

    Args:
        norm: the distance to minimise.
        queries: the most steps for one image, of one query each.
        basis: the components to draw probes from, in place of cosine waves. Of a whole basis the
            search learns which part to use; ``basis.leading(d)`` or ``basis.flattest(d)`` tells it.
        weights: how strongly each component is drawn, beside the others of its band.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> outcome = jt.attack(jax.random.key(0), from_labels(), model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    method = _FromLabels(components(basis, weights), as_norm(norm))
    return Attack.of(method, integer("queries", queries, 1), norm=norm)


class _Trial(NamedTuple):
    """A query: its probe, the probe's band and length, and whether it was set outside."""

    probe: Image
    band: Bool[jax.Array, " bands"]
    length: Scalar
    outside: Flag


class _Boundary(NamedTuple):
    """What is believed of the boundary. `lowest` is the least `radius` that saw a success."""

    direction: Image
    radius: Scalar
    lowest: Scalar
    sensitivities: Sensitivities


class _State(NamedTuple):
    """`age` counts the queries from the first success on. `bracket` serves the opening."""

    image: Image
    trial: _Trial
    boundary: _Boundary
    bracket: Bracket
    most_gain: Scalar
    age: Count


class _Phase(NamedTuple):
    """What a query is for. If it is none of these, it tracks the boundary."""

    seeking: Flag
    bisecting: Flag
    comparing: Flag

    @property
    def opening(self) -> Flag:
        return self.seeking | self.bisecting | self.comparing


@struct.dataclass
class _FromLabels:
    components: Components | None
    norm: Norm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        zeros, one = jnp.zeros_like(problem.image), jnp.float32(1)
        # One more band than the source has stands for reweighting the perturbation.
        count = self._bands(problem).count(problem.image) + 1
        return _State(
            image=first_guess(key, problem),
            trial=_Trial(zeros, jnp.zeros(count, bool), one, jnp.bool_(False)),
            boundary=_Boundary(zeros, one, one, Sensitivities.unknown(count)),
            bracket=Bracket.below(1),
            most_gain=one,
            age=jnp.int32(0),
        )

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        probe, met = decide(problem, state.image)
        return self._proposed(key, problem, self._answered(problem, state, met)), probe, False

    def _answered(self, problem: Problem, state: _State, met: Flag) -> _State:
        """The state after this answer at its image."""
        phase, delta = _phase(problem, state.age), state.image - problem.image
        found = self.norm.length(delta) if self.norm is LINF else rms(problem, delta)
        high = jnp.where(phase.comparing, constants.NEARER * state.bracket.high, found)
        fresh = met & (phase.seeking | phase.comparing)
        bracket = optax.tree.where(phase.bisecting, state.bracket.halved(met), state.bracket)
        bracket = optax.tree.where(fresh, Bracket.below(high), bracket)

        opened = state.boundary._replace(
            direction=jnp.where(fresh, delta, state.boundary.direction),
            radius=bracket.high,
            lowest=bracket.high,
        )
        tracked = _tracked(state.boundary, state.trial, met, problem.goal.targeted)
        boundary = optax.tree.where(phase.opening, opened, tracked)
        boundary = boundary._replace(direction=unit(problem, boundary.direction))
        age = state.age + (met | ~phase.seeking)
        grown = jnp.minimum(constants.GAIN_GROWTH * state.most_gain, constants.LARGEST_GAIN)
        most_gain = jnp.where(phase.seeking, rms(problem, delta), grown)
        return state._replace(boundary=boundary, bracket=bracket, most_gain=most_gain, age=age)

    def _proposed(self, key: Key, problem: Problem, state: _State) -> _State:
        """The state with its next query."""
        phase, boundary = _phase(problem, state.age), state.boundary
        progress = (problem.count + 1) / problem.steps
        draws = noise.uniform(noise.derived_key(key, 0, 1), (2,))
        band = _drawn(boundary.sensitivities.chances(), draws[0])
        probe = self._probe(key, problem, boundary, band, phase.seeking)

        sensitivity = boundary.sensitivities.of(band)
        length = _probe_length(boundary, sensitivity, progress)
        outside = draws[1] < 0.5
        offset = jnp.where(outside, 1, -1) * constants.OFFSET * length * sensitivity

        radius = jnp.where(phase.comparing, constants.NEARER, jnp.exp(offset)) * boundary.radius
        radius = jnp.where(phase.bisecting, state.bracket.middle, radius)
        # The rays that are compared lie halfway between the direction and a probe.
        turned = boundary.direction + jnp.where(phase.opening, phase.comparing, length) * probe
        turned *= jnp.where(phase.comparing, 0.5**0.5, 1)
        shaped = jnp.where(phase.opening, 0, progress)
        at = geometry.ray(
            self.norm, problem.image, boundary.direction, radius, shaped, state.most_gain
        )
        image = at(turned)
        if self.norm is LINF:
            # The answer says nothing of values that stayed at their bound.
            probe = jnp.where(image == at(boundary.direction), constants.AT_BOUND * probe, probe)
        image = jnp.where(phase.seeking, guess(key, problem, probe), image)
        return state._replace(image=image, trial=_Trial(probe, band, length, outside))

    def _probe(
        self,
        key: Key,
        problem: Problem,
        boundary: _Boundary,
        band: Bool[jax.Array, " bands"],
        seeking: Flag,
    ) -> Image:
        """A random direction in this band, at right angles to the boundary's once it has one."""
        bands, x, direction = self._bands(problem), problem.image, boundary.direction
        reweighting = band[-1] & ~seeking
        chosen = jnp.where(band[-1], np.arange(len(band) - 1) < FIELD_BANDS, band[:-1])
        strength: Image | float = 1.0
        if isinstance(bands, Frequencies):
            strength = geometry.focus(jnp.clip(x + boundary.radius * direction, 0, 1) - x)
        probe = bands.draw(key, x, chosen) * jnp.where(reweighting, direction, strength)
        return unit(problem, probe - regions.mean(problem.mask, probe * direction) * direction)

    def _bands(self, problem: Problem) -> Bands:
        return frequencies(problem.image) if self.components is None else self.components


def _phase(problem: Problem, age: Count) -> _Phase:
    """Random rays all but never reach a given class, so a targeted search compares none."""
    rays = jnp.minimum(constants.OTHER_RAYS, constants.OTHER_RAYS_SHARE * problem.steps)
    last_ray = constants.HALVINGS + (0 if problem.goal.targeted else rays)
    return _Phase(
        seeking=age == 0,
        bisecting=(age > 0) & (age <= constants.HALVINGS),
        comparing=(age > constants.HALVINGS) & (age <= last_ray),
    )


def _probe_length(boundary: _Boundary, sensitivity: Scalar, progress: Scalar) -> Scalar:
    """Long enough to outweigh the radius's error, and in the end short, as it adds distance."""
    usual = boundary.sensitivities.of(boundary.sensitivities.chances())
    length = constants.PROBE * jnp.minimum(usual / sensitivity, constants.LONGEST_PROBE)
    caution = (boundary.lowest / boundary.radius) ** constants.CAUTION
    length *= jnp.clip(caution, constants.MOST_CAUTION, 1)
    return length * jnp.clip((1 - progress) / constants.LAST_PART, constants.LAST_PROBE, 1)


def _tracked(boundary: _Boundary, trial: _Trial, met: Flag, targeted: bool) -> _Boundary:
    """The boundary after one answer.

    A turn by t along a probe whose expected slope is g lowers the log-radius by ``t g - t² / 2``.
    """
    side, overturned = jnp.where(met, 1.0, -1.0), met != trial.outside
    slope = evidence(overturned) * boundary.sensitivities.of(trial.band)
    longest = constants.LONGEST_TARGETED_TURN if targeted else constants.LONGEST_TURN
    turn = jnp.minimum(constants.TURN * slope, longest * trial.length)
    correction = constants.TRACKING * slope * trial.length
    gain = constants.FORESIGHT * turn * (slope - turn / 2)
    fall = side * correction + jnp.minimum(gain, constants.MOST_FORESIGHT * correction)
    fall = jnp.clip(fall, -constants.LARGEST_MOVE, constants.LARGEST_MOVE)
    return _Boundary(
        direction=boundary.direction + side * turn * trial.probe,
        radius=jnp.minimum(boundary.radius * jnp.exp(-fall), constants.LARGEST_RADIUS),
        lowest=jnp.where(met, jnp.minimum(boundary.lowest, boundary.radius), boundary.lowest),
        sensitivities=boundary.sensitivities.learnt(trial.band, overturned),
    )


def _drawn(chances: jax.Array, uniform: Scalar) -> Bool[jax.Array, " bands"]:
    """A flag on one band."""
    index = jnp.sum(jnp.cumsum(chances)[:-1] < uniform)
    return np.arange(len(chances)) == index
