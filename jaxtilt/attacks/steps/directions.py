"""Step lengths, schedules and random directions."""

import jax
import jax.numpy as jnp

from jaxtilt.attacks.protocol import Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.core.noise import uniform
from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import Norm, normalize

# A linear estimate of a distance is believed up to this share of the box's diameter.
TRUSTED_SHARE = 1 / 16
INSET = 1e-6


def inset(image: Image) -> Image:
    """Just inside the box: a ReLU has no gradient at 0, which hides a backdoor in a black pixel."""
    return jnp.clip(image, INSET, 1 - INSET)


def trusted(distance: Scalar, problem: Problem, norm: Norm) -> Scalar:
    """A linear estimate of a distance, capped: where the gradient all but vanishes, it is wild."""
    return jnp.minimum(
        distance, TRUSTED_SHARE * regions.diameter(problem.mask, problem.image, norm)
    )


def any_direction(key: jax.Array, gradient: Image, region: regions.Region) -> Image:
    """`gradient` at unit L2 length or, if it is zero, a random direction in the region."""
    random = regions.within(region, uniform(key, gradient.shape) - 0.5)
    return normalize(jnp.where(gradient.any(), gradient, random))


def cosine(first: Scalar | float, last: Scalar | float, progress: Scalar) -> Scalar:
    """From `first` to `last` along half a cosine, as `progress` goes from 0 to 1."""
    return last + (first - last) * (1 + jnp.cos(jnp.pi * progress)) / 2
