"""Which bands of directions move the boundary most, learnt from labels alone.

A band's sensitivity is the deviation of the boundary's log-radius under a probe of unit length
from it. Each query is set a little inside or outside the boundary, by a multiple of the deviation
that is expected. If the probes overturn that more often than they should, the band is more
sensitive than was thought.
"""

from statistics import NormalDist
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxtilt.attacks.methods.from_labels import constants
from jaxtilt.core.shapes import Flag, Scalar


class Sensitivities(NamedTuple):
    """For each band, the logarithm of its sensitivity and the number of its probes so far."""

    logs: Float[jax.Array, " bands"]
    probes: Float[jax.Array, " bands"]

    @classmethod
    def unknown(cls, bands: int) -> Self:
        """Before any probe."""
        return cls(jnp.log(constants.FIRST_SENSITIVITY) + jnp.zeros(bands), jnp.zeros(bands))

    def chances(self) -> Float[jax.Array, " bands"]:
        """How likely each band is to be probed next."""
        hoped = self.logs + constants.OPTIMISM / jnp.sqrt(self.probes + 1)
        greedy = jax.nn.softmax(constants.GREED * hoped)
        return (1 - constants.EXPLORATION) * greedy + constants.EXPLORATION / len(greedy)

    def of(self, shares: Float[jax.Array, " bands"] | Bool[jax.Array, " bands"]) -> Scalar:
        """The sensitivity of one band, or the geometric mean over a mixture."""
        return jnp.exp(jnp.sum(shares * self.logs))

    def learnt(self, band: Bool[jax.Array, " bands"], overturned: Flag) -> Self:
        """After one more probe in this band: a step of Fisher scoring on the probit model."""
        chance, density = _tail()
        error = (overturned - chance) / (constants.OFFSET * density)
        probes = self.probes + band
        rate = jnp.maximum(constants.RATE / (probes + constants.DELAY), constants.LEAST_RATE)
        logs = self.logs + error * (rate * band + constants.SHARED_RATE)
        limits = jnp.log(constants.LEAST_SENSITIVITY), jnp.log(constants.MOST_SENSITIVITY)
        return type(self)(jnp.clip(logs, *limits), probes)


def evidence(overturned: Flag) -> Scalar:
    """The size of a probe's effect that is expected given its answer, in deviations."""
    chance, density = _tail()
    return density / jnp.where(overturned, chance, 1 - chance)


def _tail() -> tuple[float, float]:
    """The chance that a standard normal number exceeds the offset, and its density there."""
    return NormalDist().cdf(-constants.OFFSET), NormalDist().pdf(constants.OFFSET)
