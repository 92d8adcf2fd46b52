"""What a detector returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxtilt.core.labels import as_labels

# A class with fewer images than this is let through.
FEWEST = 3


class Screening(NamedTuple):
    """For each image, a score that is higher the more suspect it is, and whether to reject it."""

    scores: np.ndarray
    flagged: np.ndarray


def by_class(screen: Callable[[np.ndarray], Screening], rows: Any, labels: Any) -> Screening:
    """`screen` applied to the rows of each class."""
    rows, labels = np.asarray(rows, np.float32), as_labels(labels)
    if rows.ndim != 2 or len(rows) != len(labels):
        raise ValueError(f"{len(labels)} labels need as many rows of features, not {rows.shape}")
    if not np.isfinite(rows).all():
        raise ValueError("the features contain NaN or infinite values")
    result = Screening(np.zeros(len(rows), np.float32), np.zeros(len(rows), bool))
    for label in np.flatnonzero(np.bincount(labels) >= FEWEST):
        members = labels == label
        result.scores[members], result.flagged[members] = screen(rows[members])
    return result
