"""An orthonormal basis of images, ordered by the variance of the data along it."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtilt.core.images import Array, as_float, flatten

matmul = partial(jnp.matmul, precision="highest")


class Basis(NamedTuple):
    """A PCA basis of an m-dimensional space.

    Attributes:
        mean: shape ``(m,)``.
        components: shape ``(m, m)``, orthonormal, one component per column.
        variances: shape ``(m,)``, descending.
    """

    mean: jax.Array
    components: jax.Array
    variances: jax.Array

    def project(self, data: Array) -> jax.Array:
        """The coordinates of a batch in this basis, shape ``(N, m)``."""
        return matmul(self.centre(data), self.components)

    def centre(self, data: Array) -> jax.Array:
        """A batch as rows, less the mean."""
        rows = flatten(as_float(data))
        if rows.shape[1] != len(self.mean):
            raise ValueError(
                f"the basis has {len(self.mean)} dimensions, but a batch of shape {data.shape} "
                f"has {rows.shape[1]} per image"
            )
        return rows - self.mean[None]
