"""An orthonormal basis of images, ordered by the variance of the data along it.

In the shapes, m is the number of values in an image and d the number of components.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxtilt.checks import number
from jaxtilt.core.images import as_float, flatten
from jaxtilt.core.shapes import ImagesLike
from jaxtilt.pca.matrices import (
    Coordinates,
    Dense,
    Kronecker,
    Pairs,
    Selection,
    Vectors,
    ends,
)

matmul = partial(jnp.matmul, precision="highest")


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
        components: a matrix with one in each column or, in a separable basis, its factors.
        variances: the data's variance along each, descending in a whole basis.
    """

    mean: Float[jax.Array, " m"]
    components: Float[jax.Array, "m d"] | Kronecker
    variances: Float[jax.Array, " d"]

    @property
    def size(self) -> int:
        """m, the number of values in an image."""
        return len(self.mean)

    @property
    def separable(self) -> bool:
        """Whether the components are outer products, held as their factors."""
        return isinstance(self.components, Kronecker)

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
        return self._matrix.coordinates(vectors)

    def combine(self, coordinates: Coordinates) -> Float[jax.Array, "*batch m"]:
        """``P c``: `unproject` without the mean."""
        return self._matrix.combine(coordinates)

    def select(self, indices: Selection) -> Self:
        """The basis of these components alone, given as a slice, as indices or as a mask."""
        components = self._matrix.select(indices)
        return self._replace(components=components, variances=self.variances[indices])

    def leading(self, d: int) -> Self:
        """The `d` components of most variance, from the first."""
        return self.select(ends(d)[0])

    def flattest(self, d: int) -> Self:
        """The `d` components of least variance, from the very last."""
        return self.select(ends(d)[1])

    def columns(self, indices: Selection = slice(None)) -> Float[jax.Array, "m d"]:
        """These components written out as a matrix, for when there are few of them."""
        return self.select(indices)._matrix.written_out()

    def tilted(self, gains: Float[jax.Array, " d"]) -> Dense | Pairs:
        """The i-th leading component plus ``gains[i]`` times the i-th flattest, for each i."""
        return self._matrix.tilted(gains)

    def tail(self, share: float) -> Bool[jax.Array, " d"]:
        """The mask of the last components, which hold this share of the variance between them."""
        with jax.ensure_compile_time_eval():
            remaining = jax.lax.cumsum(jnp.asarray(self.variances), reverse=True)
            return remaining <= number("share", share, 0, 1) * remaining[0]

    def check_fits(self, data: ImagesLike) -> None:
        """Raise a ValueError unless the images, which may be flattened, have the basis's shape."""
        values = math.prod(data.shape[1:])
        if values != self.size:
            raise ValueError(
                f"the basis has {self.size} dimensions, but a batch of shape {data.shape} "
                f"has {values} per image"
            )
        if isinstance(self.components, Kronecker) and data.ndim > 2:
            shape = self.components.image_shape
            if data.shape[1:3] != shape[:2]:
                raise ValueError(f"the basis is of images of shape {shape}, not {data.shape[1:]}")

    @property
    def _matrix(self) -> Dense | Kronecker:
        components = self.components
        return components if isinstance(components, Kronecker) else Dense(components)
