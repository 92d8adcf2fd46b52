"""Where an attack that sees only labels begins: at an image that already meets its goal."""

import numpy as np
from jaxtyping import Int

from jaxtilt.attacks.goals import Goal
from jaxtilt.core.images import flatten

# The nearest of so many images of a class is about as good a start as the nearest of all.
CANDIDATES = 32


def nearest_of_target(
    images: np.ndarray, predictions: Int[np.ndarray, " batch"], goal: Goal
) -> np.ndarray:
    """For each image, the nearest that the model puts in its target class; or else itself.

    >>> from jaxtilt.attacks.goals import targeted
    >>> images = np.float32([[0.0], [0.5], [1.0]])
    >>> nearest_of_target(images, np.array([0, 1, 1]), targeted([1, 0, 2])).ravel().tolist()
    [0.5, 0.0, 1.0]
    """
    targets = np.asarray(goal.classes)
    chosen = np.arange(len(images))
    for target in np.intersect1d(targets, predictions):
        rows, pool = np.flatnonzero(targets == target), np.flatnonzero(predictions == target)
        others = flatten(images[pool[:CANDIDATES]]).astype(np.float32)
        squares = (others**2).sum(1) - 2 * flatten(images[rows]) @ others.T
        chosen[rows] = pool[squares.argmin(1)]
    return images[chosen]
