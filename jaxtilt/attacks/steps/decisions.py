"""What attacks that see only labels share: the answer, a first success, and bisection."""

from typing import NamedTuple, Self

import jax.numpy as jnp

from jaxtilt.attacks.protocol import Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.margins import TINY
from jaxtilt.attacks.steps.windows import picture
from jaxtilt.core import noise
from jaxtilt.core.shapes import Flag, Image, Key, Scalar

# The faintest and the strongest noise in a first point, as root mean squares. The strongest leaves
# most values black or white.
FAINTEST, STRONGEST = 0.03, 2.0
# The first tries keep the image under the noise, which tends to find a nearby class.
TRIES_ON_THE_IMAGE = 4


class Bracket(NamedTuple):
    """A stretch of some path: the goal is missed at `low`, and met at `high`."""

    low: Scalar
    high: Scalar

    @classmethod
    def below(cls, high: Scalar | float) -> Self:
        """From the clean image, at 0, to a success."""
        return cls(jnp.float32(0), jnp.asarray(high, jnp.float32))

    @property
    def middle(self) -> Scalar:
        """The next place to try."""
        return (self.low + self.high) / 2

    def halved(self, met: Flag) -> Self:
        """What is left after this answer at `middle`."""
        return type(self)(
            jnp.where(met, self.low, self.middle), jnp.where(met, self.middle, self.high)
        )


def decide(problem: Problem, image: Image) -> tuple[Probe, Flag]:
    """One query, and the one bit that may be read from it: whether the goal is met.

    Where there is a judge, or the model is random, it must be met in every draw, as for the driver.
    """
    probe = problem.query(image)
    logits = probe.logits if problem.judged is None else problem.judged
    return probe, problem.goal.met(logits).all()


def guess(key: Key, problem: Problem, direction: Image) -> Image:
    """A guess at an image that meets the goal, made with a random `direction` from `unit`.

    Uniform noise alone often falls in a single class. So this is noise of any strength, over the
    image, its negative, a flat colour, or a blend of them.
    """
    x = picture(problem.image)
    draws = noise.uniform(noise.derived_key(key, 0, 0), (3 + x.shape[-1],))
    early = problem.count < TRIES_ON_THE_IMAGE
    level = jnp.where(early, (problem.count + 1) / TRIES_ON_THE_IMAGE, draws[0])
    contrast = jnp.where(early, 1, jnp.round(4 * draws[1]) / 2 - 1)
    colour = jnp.where(draws[2] < 0.5, draws[3:], jnp.round(draws[3:]))[None, None]
    ground = (1 - jnp.abs(contrast)) * colour + jnp.abs(contrast) / 2 + contrast * (x - 0.5)
    strength = FAINTEST * (STRONGEST / FAINTEST) ** level
    return ground.reshape(direction.shape) + strength * direction


def first_guess(key: Key, problem: Problem) -> Image:
    """The guess of an attack's `init`, with white noise."""
    return guess(key, problem, noise.signs(key, problem.image.shape))


def rms(problem: Problem, values: Image) -> Scalar:
    """The root mean square inside the mask, kept above zero so that it can be divided by."""
    return jnp.sqrt(regions.mean(problem.mask, values**2) + TINY)


def unit(problem: Problem, direction: Image) -> Image:
    """The part of `direction` inside the mask, with a root mean square of 1 there."""
    return regions.within(problem.mask, direction) / rms(problem, direction)
