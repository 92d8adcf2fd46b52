"""What one step of the minimum-norm search knows, and what it makes of that."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxtilt.attacks.steps.regions import Region
from jaxtilt.core.shapes import Count, Flag, Image, Scalar

# The smallest normal float32, near enough.
SMALLEST = 1e-37


class Iterate(NamedTuple):
    """A point, and how it was made.

    Attributes:
        image: ``clip(origin + radius * direction)`` in L2 and L∞.
        direction: a running mean of gradients.
        radius: 0 at the start of a round. In L0 it is a count of values.
    """

    image: Image
    direction: Image
    radius: Scalar

    @staticmethod
    def at(image: Image) -> "Iterate":
        """The start of a round."""
        return Iterate(image, jnp.zeros_like(image), jnp.float32(0))


class Linearisation(NamedTuple):
    """The model around the last point.

    Attributes:
        margin: by how much the goal is exceeded there; negative while it is not met.
        gradient: of the soft margin. It is never all zero.
    """

    margin: Scalar
    gradient: Image


class Schedule(NamedTuple):
    """Where the search stands.

    Attributes:
        round: the rounds before this one.
        step: the steps taken in this round.
        temperature: falls from at most 1 to 0 over the round.
        overtime: the steps since it reached 0.
    """

    round: Count
    step: Count
    temperature: Scalar
    overtime: Scalar


class Situation(NamedTuple):
    """The example, and what has been learnt of it.

    Attributes:
        origin: the clean image.
        region: the values that may change.
        gap: the margin that the clean image lacks.
        targeted: whether the goal is one class, and not the nearest.
        best: the smallest distance so far; infinite before the first success.
        limit: the largest radius to try; infinite unless the goal is targeted.
        sparsity: 0 for an ordinary model, up to 1 where a few values hold most of the gradient.
        noise: fresh uniform numbers in [0, 1).
    """

    origin: Image
    region: Region
    gap: Scalar
    targeted: bool
    best: Scalar
    limit: Scalar
    sparsity: Scalar
    noise: Image

    @property
    def found(self) -> Flag:
        """Whether there has been a success."""
        return self.best < jnp.inf


def signed_power(vector: Image, exponent: Scalar | float) -> Image:
    """``sign(v) |v / ‖v‖∞| ^ exponent``: the vector's direction at 1, and its sign at 0."""
    peak = jnp.maximum(jnp.abs(vector).max(), SMALLEST)
    return jnp.sign(vector) * (jnp.abs(vector) / peak) ** exponent
