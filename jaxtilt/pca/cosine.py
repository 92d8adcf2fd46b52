"""A basis that needs no data: cosine waves, which a PCA of many photographs comes close to."""

import jax.numpy as jnp
import numpy as np
import scipy.fft

from jaxtilt.pca.basis import Basis
from jaxtilt.pca.matrices import Kronecker

# Brightness, red against blue, and green against both.
COLOURS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
# The variance goes as (weight × (8 × frequency² + 1)) to this power, with a weight for each colour.
# Fitted to 32×32 tiles of photographs. Hidden pictures depend on all of these numbers.
POWER = -1.25
COLOUR_WEIGHTS = (1, 9, 17)
FREQUENCY_WEIGHT = 8


def cosine_basis(rows: int, columns: int) -> Basis:
    """A separable basis of RGB images of this size, with variances relative to the largest.

    >>> basis = cosine_basis(2, 2)
    >>> np.allclose(basis.leading(1).columns(), 12**-0.5), float(basis.variances[0])
    (True, 1.0)
    """
    # In whole numbers, so that every machine puts the components in the same order.
    frequencies = np.add.outer((np.arange(rows) * columns) ** 2, (np.arange(columns) * rows) ** 2)
    rarity = np.outer(COLOUR_WEIGHTS, FREQUENCY_WEIGHT * frequencies + rows * columns).ravel()
    order = np.argsort(rarity, kind="stable")
    waves = (scipy.fft.idct(np.eye(side), axis=0, norm="ortho") for side in (rows, columns))
    colour, vertical, horizontal = (jnp.asarray(x, jnp.float32) for x in (COLOURS.T, *waves))
    return Basis(
        mean=jnp.asarray(np.full(len(order), 0.5, np.float32)),
        components=Kronecker(colour, vertical, horizontal, jnp.asarray(order, jnp.int32)),
        variances=jnp.asarray((rarity[order] / rarity[0]) ** POWER, jnp.float32),
    )
