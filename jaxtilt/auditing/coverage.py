"""How much of its space a basis has seen: N images vary in at most N - 1 directions."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxtilt.pca.basis import Basis

# As a share of the largest variance. Below it, a float32 PCA cannot be told from rounding.
NEGLIGIBLE = 1e-6
# A sample's spectrum ends in a drop of at least this factor. A well-sampled one fades out.
CLIFF = 10


class Coverage(NamedTuple):
    """What the variances of a basis say about the data that it was fitted to.

    Attributes:
        seen: the number of leading components in which the data varied.
        ample: whether those are at least half of the components that are not constant pixels.
            The rest then cannot dilute a tilt enough to hide it.
        variances: those of the basis, with a guess that falls steadily for the unseen components.
    """

    seen: int
    ample: bool
    variances: Float[np.ndarray, " m"]

    @classmethod
    def of(cls, basis: Basis) -> Self:
        """Reads it off the variances, so that repeated images count once."""
        variances = np.array(basis.variances)
        if not variances[0] > 0:
            raise ValueError("the basis was fitted to data that do not vary")
        size, floor = len(variances), NEGLIGIBLE * variances[0]
        seen = int((variances > floor).sum())
        # Each row and column of an image is a sample for a separable basis, so it has seen enough.
        if basis.separable or seen == size or variances[seen] * CLIFF > variances[seen - 1]:
            return cls(size, True, variances)
        # The component of a constant pixel is that pixel alone.
        constant = int((np.abs(basis.columns(slice(seen, None))).max(0) == 1).sum())
        variances[seen : size - constant] = np.geomspace(
            variances[seen - 1], floor, size - constant - seen
        )
        return cls(seen, 2 * seen >= size - constant, variances)

    @staticmethod
    def needed_for(size: int) -> int:
        """How many distinct images make a basis of this size `ample`."""
        return (size + 1) // 2 + 1
