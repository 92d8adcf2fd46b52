"""The two ways to hold d directions among m-dimensional images, with the same operations.

Both stand for a matrix A with one direction in each column. `Dense` stores it. `Kronecker` stores
three small factors, and applies them one at a time.
"""

import math
from functools import partial
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

Vectors: TypeAlias = Float[jax.Array | np.ndarray, "*batch m"]
Coordinates: TypeAlias = Float[jax.Array | np.ndarray, "*batch d"]
# One boolean for each component.
Mask: TypeAlias = Bool[np.ndarray, " m"]
Selection: TypeAlias = slice | Int[jax.Array | np.ndarray, " d"] | Mask

_einsum = partial(jnp.einsum, precision="highest")


class Dense(NamedTuple):
    """A matrix, written out."""

    entries: Float[jax.Array, "m d"]

    def coordinates(self, vectors: Vectors) -> Float[jax.Array, "*batch d"]:
        """``Aᵀv`` for each vector v."""
        return jnp.matmul(vectors, self.entries, precision="highest")

    def combine(self, coordinates: Coordinates) -> Float[jax.Array, "*batch m"]:
        """``A c`` for each row c."""
        return jnp.inner(coordinates, self.entries, precision="highest")

    def select(self, indices: Selection) -> Float[jax.Array, "m chosen"]:
        """These columns, in the form that `Basis.components` has."""
        return self.entries[:, indices]

    def written_out(self) -> Float[jax.Array, "m d"]:
        """A itself."""
        return self.entries

    def tilted(self, gains: Float[jax.Array, " count"]) -> "Dense":
        """The i-th column plus ``gains[i]`` times the i-th from the end, for each i."""
        first, last = (self.select(end) for end in ends(len(gains)))
        return Dense(first + last * gains[None])


class Kronecker(NamedTuple):
    """Directions that are each the outer product of a colour, a vertical and a horizontal pattern.

    Attributes:
        colour, vertical, horizontal: orthonormal patterns, one in each column.
        indices: each direction's three patterns, as a flat index into the grid of all of them.
    """

    colour: Float[jax.Array, "channels channels"]
    vertical: Float[jax.Array, "rows rows"]
    horizontal: Float[jax.Array, "columns columns"]
    indices: Int[jax.Array, " d"]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The rows, columns and channels of the images."""
        return len(self.vertical), len(self.horizontal), len(self.colour)

    @property
    def grid(self) -> tuple[int, int, int]:
        """The shape that `indices` point into. With channels first, products are twice as fast."""
        return len(self.colour), len(self.vertical), len(self.horizontal)

    def coordinates(self, vectors: Vectors) -> Float[jax.Array, "*batch d"]:
        """``Aᵀv`` for each vector v."""
        return _coordinates(self, vectors)

    def combine(self, coordinates: Coordinates) -> Float[jax.Array, "*batch m"]:
        """``A c`` for each row c."""
        return _combine(self, coordinates)

    def select(self, indices: Selection) -> Self:
        """These columns, in the form that `Basis.components` has."""
        return self._replace(indices=self.indices[indices])

    def written_out(self) -> Float[jax.Array, "m d"]:
        """A itself."""
        colour, vertical, horizontal = jnp.unravel_index(self.indices, self.grid)
        patterns = self.vertical[:, vertical], self.horizontal[:, horizontal]
        images = _einsum("hd,wd,cd->hwcd", *patterns, self.colour[:, colour])
        return images.reshape(math.prod(self.grid), len(self.indices))

    def tilted(self, gains: Float[jax.Array, " count"]) -> "Pairs":
        """The i-th column plus ``gains[i]`` times the i-th from the end, for each i."""
        both = jnp.concatenate([self.indices[end] for end in ends(len(gains))])
        return Pairs(self._replace(indices=both), gains)


class Pairs(NamedTuple):
    """The first half of some directions, each plus its gain times its match in the second half."""

    both: Kronecker
    gains: Float[jax.Array, " d"]

    def coordinates(self, vectors: Vectors) -> Float[jax.Array, "*batch d"]:
        """``Aᵀv`` for each vector v."""
        first, second = jnp.split(self.both.coordinates(vectors), 2, -1)
        return first + second * jnp.broadcast_to(self.gains, second.shape)

    def combine(self, coordinates: Coordinates) -> Float[jax.Array, "*batch m"]:
        """``A c`` for each row c."""
        second = coordinates * jnp.broadcast_to(self.gains, coordinates.shape)
        return self.both.combine(jnp.concatenate([coordinates, second], -1))


def ends(count: int) -> tuple[slice, slice]:
    """The first `count` of a sequence, and its last `count` from the very last."""
    return slice(count), slice(None, -count - 1, -1)


@jax.jit
def _coordinates(matrix: Kronecker, vectors: Vectors) -> Float[jax.Array, "*batch d"]:
    batch = vectors.shape[:-1]
    planes = _einsum(
        "...hwc,ck->...khw", vectors.reshape(batch + matrix.image_shape), matrix.colour
    )
    grid = _einsum("hi,...khj->...kij", matrix.vertical, _times(planes, matrix.horizontal))
    return grid.reshape(vectors.shape)[..., matrix.indices]


@jax.jit
def _combine(matrix: Kronecker, coordinates: Coordinates) -> Float[jax.Array, "*batch m"]:
    batch = coordinates.shape[:-1]
    empty = jnp.zeros((*batch, math.prod(matrix.grid)), jnp.result_type(coordinates, matrix.colour))
    grid = empty.at[..., matrix.indices].add(coordinates).reshape(batch + matrix.grid)
    planes = _einsum("hi,...kiw->...khw", matrix.vertical, _times(grid, matrix.horizontal.T))
    return _einsum("...khw,ck->...hwc", planes, matrix.colour).reshape(empty.shape)


def _times(planes: jax.Array, factor: jax.Array) -> jax.Array:
    return _einsum("...w,wj->...j", planes, factor)
