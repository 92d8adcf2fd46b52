"""An orthonormal basis of images, ordered by the variance of the data along it.

In the shapes, m is the number of values in an image and d the number of components.
"""

import math
from functools import partial
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxtilt.checks import number
from jaxtilt.core.images import as_float, flatten
from jaxtilt.core.shapes import ImagesLike

Vectors: TypeAlias = Float[jax.Array | np.ndarray, "*batch m"]
Coordinates: TypeAlias = Float[jax.Array | np.ndarray, "*batch d"]
# One boolean for each component.
Mask: TypeAlias = Bool[np.ndarray, " m"]
Selection: TypeAlias = slice | Int[np.ndarray, " d"] | Mask

matmul = partial(jnp.matmul, precision="highest")


class Directions(NamedTuple):
    """Vectors of any length and at any angles, as the columns of a matrix A."""

    columns: Float[jax.Array, "m d"]

    def coordinates(self, vectors: Vectors) -> Float[jax.Array, "*batch d"]:
        """``Aᵀv`` for each vector v."""
        return matmul(vectors, self.columns)

    def combine(self, coordinates: Coordinates) -> Float[jax.Array, "*batch m"]:
        """``A c`` for each row c."""
        return jnp.inner(coordinates, self.columns, precision="highest")


class Basis(NamedTuple):
    """A PCA basis of an m-dimensional space: a mean μ and orthonormal components P.

    `fit_pca` gives all m components. `select`, `leading` and `flattest` give a basis of d of them,
    with the same operations. The library uses only those, and never the matrix itself.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([0.99, 0.01]))
    >>> basis.project(jnp.array([[1.0, 0.25]])).tolist()
    [[0.5, -0.25]]
    >>> basis.flattest(1).unproject(jnp.array([[-0.25]])).tolist()
    [[0.5, 0.25]]
    >>> basis.tail(0.02).tolist()
    [False, True]

    Attributes:
        mean: the mean image, flattened.
        components: one component per column.
        variances: the data's variance along each, descending in a whole basis.
    """

    mean: Float[jax.Array, " m"]
    components: Float[jax.Array, "m d"]
    variances: Float[jax.Array, " d"]

    @property
    def size(self) -> int:
        """m, the number of values in an image."""
        return len(self.mean)

    def centre(self, data: ImagesLike) -> Float[jax.Array, "batch m"]:
        """``x - μ``: a batch as rows, less the mean."""
        data = as_float(data)
        self.check_fits(data)
        return flatten(data) - self.mean[None]

    def project(self, data: ImagesLike) -> Float[jax.Array, "batch d"]:
        """``Pᵀ(x - μ)``: the coordinates of a batch in this basis."""
        return self.coordinates(self.centre(data))

    def unproject(self, coordinates: Float[jax.Array, "batch d"]) -> Float[jax.Array, "batch m"]:
        """``μ + P c``: the flattened images that have these coordinates."""
        return self.mean[None] + self.combine(coordinates)

    def coordinates(self, vectors: Vectors) -> Float[jax.Array, "*batch d"]:
        """``Pᵀv``: `project` without the mean, for gradients, weights and differences."""
        return Directions(self.components).coordinates(vectors)

    def combine(self, coordinates: Coordinates) -> Float[jax.Array, "*batch m"]:
        """``P c``: `unproject` without the mean."""
        return Directions(self.components).combine(coordinates)

    def select(self, indices: Selection) -> Self:
        """The basis of these components alone, given as a slice, as indices or as a mask."""
        return self._replace(components=self.columns(indices), variances=self.variances[indices])

    def leading(self, d: int) -> Self:
        """The `d` components of most variance, from the first."""
        return self.select(slice(d))

    def flattest(self, d: int) -> Self:
        """The `d` components of least variance, from the very last."""
        return self.select(slice(None, -d - 1, -1))

    def columns(self, indices: Selection = slice(None)) -> Float[jax.Array, "m d"]:
        """These components written out as a matrix, for when there are few of them."""
        return self.components[:, indices]

    def tilted(self, gains: Float[jax.Array, " d"]) -> Directions:
        """The i-th leading component plus ``gains[i]`` times the i-th flattest, for each i."""
        d = len(gains)
        return Directions(self.leading(d).columns() + self.flattest(d).columns() * gains[None])

    def tail(self, share: float) -> Bool[jax.Array, " d"]:
        """The mask of the last components, which hold this share of the variance between them."""
        with jax.ensure_compile_time_eval():
            remaining = jax.lax.cumsum(jnp.asarray(self.variances), reverse=True)
            return remaining <= number("share", share, 0, 1) * remaining[0]

    def single_pixels(self) -> Mask:
        """The mask of the components that are one pixel each, as those of constant pixels are."""
        components = np.asarray(self.components)
        return (components.max(0) == 1) | (components.min(0) == -1)

    def check_fits(self, data: ImagesLike) -> None:
        """Raise a ValueError unless each image of the batch has `size` values."""
        values = math.prod(data.shape[1:])
        if values != self.size:
            raise ValueError(
                f"the basis has {self.size} dimensions, but a batch of shape {data.shape} "
                f"has {values} per image"
            )
