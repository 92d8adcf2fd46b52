"""Sizes and means over the values that an attack may change: those in a mask or, for None, all."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Bool

from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import Norm

Region: TypeAlias = Bool[jax.Array, "*image"] | None


def within(region: Region, values: Image) -> Image:
    """`values`, with zero or False outside the region."""
    return values if region is None else jnp.where(region, values, jnp.zeros_like(values))


def size(region: Region, image: Image) -> Scalar | int:
    """How many values may change. An empty region counts as one, to keep quotients finite."""
    return image.size if region is None else jnp.maximum(region.sum(dtype=jnp.float32), 1)


def mean(region: Region, values: Image) -> Scalar:
    """The mean of the values in the region."""
    return values.mean() if region is None else within(region, values).sum() / size(region, values)


def diameter(region: Region, image: Image, norm: Norm) -> Scalar | float:
    """The distance from black to white in the region, which is at least that of one value."""
    if region is None:
        return norm.diameter(image.size)
    return jnp.maximum(norm.length(region.astype(jnp.float32)), 1)


def gathered(region: Region, move: Image, norm: Norm) -> Image:
    """The part of `move` that is in the region, stretched to the length of the whole."""
    if region is None:
        return move
    part = within(region, move)
    return part * (norm.length(move) / jnp.where(part.any(), norm.length(part), 1))
