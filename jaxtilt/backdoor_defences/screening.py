"""What a detector returns."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxtilt.core.labels import as_labels
from jaxtilt.core.shapes import LabelsLike

Features: TypeAlias = Float[jax.Array | np.ndarray, "batch features"]

# A class with fewer images than this is let through.
FEWEST = 3


class Screening(NamedTuple):
    """For each image, a score that is higher the more suspect it is, and whether to reject it."""

    scores: Float[np.ndarray, " batch"]
    flagged: Bool[np.ndarray, " batch"]


def by_class(
    screen: Callable[[np.ndarray], Screening], features: Features, labels: LabelsLike
) -> Screening:
    """`screen` applied to the rows of each class."""
    rows = np.asarray(features, np.float32)
    labels = as_labels(labels)
    if rows.ndim != 2 or len(rows) != len(labels):
        raise ValueError(f"{len(labels)} labels need as many rows of features, not {rows.shape}")
    if not np.isfinite(rows).all():
        raise ValueError("the features contain NaN or infinite values")
    result = Screening(np.zeros(len(rows), np.float32), np.zeros(len(rows), bool))
    for label in np.flatnonzero(np.bincount(labels) >= FEWEST):
        members = labels == label
        result.scores[members], result.flagged[members] = screen(rows[members])
    return result
