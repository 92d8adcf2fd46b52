"""Robust accuracy at every ε, from each image's smallest distance."""

from typing import NamedTuple

import numpy as np

from jaxtilt.core.images import Array


class AccuracyCurve(NamedTuple):
    """The robust accuracy at each ε."""

    epsilons: np.ndarray
    accuracy: np.ndarray


def accuracy_curve(distances: Array, epsilons: Array | None = None) -> AccuracyCurve:
    """The share of images that no perturbation of up to ε fooled, from `evaluate`'s distances.

    By default ε is 0 and every distance at which the curve steps down.

    >>> accuracy_curve(np.array([0.0, 0.5, 0.5, np.inf])).accuracy.tolist()
    [0.75, 0.25]
    """
    distances = np.asarray(distances, np.float32)
    if distances.ndim != 1 or not len(distances) or not (distances >= 0).all():
        raise ValueError("distances must be one non-negative number per image: outcome.distance")
    if epsilons is None:
        epsilons = np.union1d(np.float32(0), distances[np.isfinite(distances)])
    epsilons = np.asarray(epsilons)
    if not (epsilons >= 0).all():
        raise ValueError("epsilons must be non-negative numbers")
    found = np.sort(distances[np.isfinite(distances)])
    fooled = np.searchsorted(found, epsilons.astype(np.float32), side="right")
    return AccuracyCurve(epsilons, 1 - fooled / len(distances))
