"""Smooth random warps of one image. They move whole pixels, since interpolation would blur."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxtilt.core.noise import uniform
from jaxtilt.core.shapes import Image, Key, Scalar

# The most that a warp of strength 1 shifts, stretches and bends an axis, as shares of its length.
SHIFT, STRETCH, BEND = 0.08, 0.15, 0.04
# A bend moves this many evenly spaced places on their own, and those between them in proportion.
KNOTS = 5

Sources = Int[jax.Array, " side"]


def random_sources(key: Key, strength: Scalar, side: int) -> Sources:
    """For each place along an axis, the one that it is read from. At strength 0 that is itself."""
    along = np.linspace(-0.5, 0.5, side)
    knots = np.linspace(-0.5, 0.5, KNOTS)
    bends = [BEND * np.interp(along, knots, lifted) for lifted in np.eye(KNOTS)]
    modes = side * np.array([np.full(side, SHIFT), STRETCH * along, *bends], np.float32)
    weights = strength * (2 * uniform(key, (len(modes), 1)) - 1)
    sources = jnp.arange(side) + jnp.round(jnp.sum(weights * modes, axis=0)).astype(jnp.int32)
    return jnp.clip(sources, 0, side - 1)


def warped(rows: Sources, columns: Sources, image: Image) -> Image:
    """The image with its rows and columns read from these places."""
    image = image.at[rows].get(mode="promise_in_bounds")
    return image.at[:, columns].get(mode="promise_in_bounds")
