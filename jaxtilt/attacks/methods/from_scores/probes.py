"""Which direction to measure next: one of a band in which the scores have moved most.

Most models respond most to low frequencies, but a tilted one to the highest. So no band is
favoured before each has been sampled.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxtilt.attacks.protocol import Problem
from jaxtilt.attacks.steps.windows import picture
from jaxtilt.core import noise
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.pca.basis import Basis

BANDS, SAMPLES = 16, 3
# A wave of colour is ranked as one of brightness with a frequency this share higher.
COLOUR_WEIGHT = 0.5


class Survey(NamedTuple):
    """For each band: its mean squared slope, its probes in all, and those of the present cycle.

    A cycle ends after as many probes as are affordable, and measures no direction twice.
    """

    energy: Float[jax.Array, " bands"]
    seen: Int[jax.Array, " bands"]
    taken: Int[jax.Array, " bands"]
    band: Count

    @staticmethod
    def of(count: int) -> "Survey":
        """A blank survey of `count` directions."""
        none = jnp.zeros(len(_edges(count)) - 1, jnp.int32)
        return Survey(none.astype(jnp.float32), none, none, jnp.int32(0))

    def heard(self, energy: Scalar) -> "Survey":
        """With the latest probe's squared slope."""
        own = jnp.arange(len(self.seen)) == self.band
        mean = self.energy + (energy - self.energy) / jnp.maximum(self.seen, 1)
        return self._replace(energy=jnp.where(own, mean, self.energy))

    def advanced(self, count: int, affordable: Count) -> "Survey":
        """With the next probe's band chosen and counted."""
        over: Flag = self.taken.sum() >= jnp.minimum(affordable, count)
        taken = jnp.where(over, 0, self.taken)
        # A band that has few samples may have been unlucky.
        hope = self.energy * (1 + SAMPLES / jnp.sqrt(jnp.maximum(self.seen, 1)))
        hope = jnp.where(self.seen < SAMPLES, jnp.inf, hope)
        band = jnp.where(taken < np.diff(_edges(count)), hope, -1).argmax().astype(jnp.int32)
        own = jnp.arange(len(taken)) == band
        return Survey(self.energy, self.seen + own, taken + own, band)


def direction_count(image: Image, basis: Basis | None) -> int:
    """How many directions there are to choose from."""
    return image.size if basis is None else len(basis.variances)


def direction(
    key: Key, problem: Problem, base: Image, basis: Basis | None, survey: Survey, affordable: Count
) -> Image:
    """The survey's latest choice, with a peak of one."""
    count = direction_count(base, basis)
    edges, shuffle = _edges(count), np.random.default_rng(0).permutation
    place = jnp.asarray(edges)[survey.band] + survey.taken[survey.band] - 1
    ranking = _by_frequency(picture(base).shape) if basis is None else np.arange(count)
    # In a random order, a band's first few directions stand for all of them.
    order = np.concatenate([shuffle(band) for band in np.split(ranking, edges[1:-1])])
    number = jnp.asarray(order, jnp.int32)[place]
    if basis is None:
        move = _wave(picture(base).shape, number)
    else:
        move = basis.combine(jax.nn.one_hot(number, count))
        move /= jnp.abs(move).max()
    # A random sign turns the bias from the model's curvature into noise.
    move = noise.signs(key, ()) * move.reshape(base.shape)
    if problem.mask is None:
        return move
    places, free = jnp.cumsum(problem.mask).reshape(base.shape), problem.mask.sum()
    single = jnp.where(places == 1 + survey.seen.sum() % free, jnp.where(base < 0.5, 1, -1), 0)
    return problem.mask * jnp.where(free <= affordable, single, move)


def _edges(count: int) -> Int[np.ndarray, " edges"]:
    """Equal steps of frequency, for which the number of waves grows with the square."""
    return np.unique(np.ceil(count * np.linspace(0, 1, BANDS + 1) ** 2).astype(np.int32))


def _by_frequency(shape: tuple[int, ...]) -> Int[np.ndarray, " waves"]:
    down, across, colour = np.indices(shape).reshape(3, -1)
    height = np.hypot(down / shape[0], across / shape[1]) * (1 + COLOUR_WEIGHT * colour)
    return np.argsort(height, kind="stable")


def _wave(shape: tuple[int, ...], number: Count) -> Float[jax.Array, "rows columns channels"]:
    first, second, third = (
        jnp.cos(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side * frequency)
        for side, frequency in zip(shape, jnp.unravel_index(number, shape), strict=True)
    )
    return first[:, None, None] * second[None, :, None] * third[None, None]
