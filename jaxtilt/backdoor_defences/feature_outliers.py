"""Finding poisoned training images by the features that the poisoned model gives them.

`features` has a row for each training image, such as `layer_inputs` of the output layer.
"""

import numpy as np
from scipy.cluster.vq import kmeans, vq

from jaxtilt.backdoor_defences.screening import Screening, by_class
from jaxtilt.checks import integer, number
from jaxtilt.core.images import Array


def spectral_signatures(features: Array, labels: Array, share: float = 0.05) -> Screening:
    """Score each image by its squared coordinate on its class's first principal component.

    `share` is the most of a class that may be poisoned; 1.5 times as many images are flagged, in
    every class. Tran, Li and Madry (2018).
    """
    share = number("share", share, 0, 2 / 3)

    def screen(rows: np.ndarray) -> Screening:
        scores = _leading(rows, 1)[:, 0] ** 2
        return Screening(scores, np.argsort(np.argsort(-scores)) < round(1.5 * share * len(rows)))

    return by_class(screen, features, labels)


def activation_clustering(
    features: Array, labels: Array, share: float = 0.35, components: int = 10
) -> Screening:
    """Split each class in two by k-means, and flag a cluster that is at most `share` of it.

    The score is how much nearer an image is to the smaller cluster's centre than to the other, in
    the class's leading `components`. Chen et al. (2018), with PCA for their ICA.
    """
    share, components = number("share", share, 0, 0.5), integer("components", components, 1)

    def screen(rows: np.ndarray) -> Screening:
        rows = _leading(rows, components)
        rows /= max(rows.std(), 1e-30)
        centres = kmeans(rows, 2, seed=0)[0]
        sizes = np.bincount(vq(rows, centres)[0])
        distances = np.linalg.norm(rows[:, None] - centres[np.argsort(sizes)][None], axis=2)
        scores = distances[:, -1] - distances[:, 0]
        return Screening(scores, (scores > 0) & (sizes.min() <= share * len(rows)))

    return by_class(screen, features, labels)


def _leading(rows: np.ndarray, count: int) -> np.ndarray:
    left, values, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return left[:, :count] * values[None, :count]
