"""Finding poisoned training images by the features that the poisoned model gives them.

`features` has a row for each training image, such as `layer_inputs` of the output layer.
"""

import numpy as np
from jaxtyping import Float
from scipy.cluster.vq import kmeans, vq

from jaxtilt.backdoor_defences.screening import Features, Screening, by_class
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import LabelsLike

# `spectral_signatures` flags this many times the share that may be poisoned, as its paper does.
SURPLUS = 1.5


def spectral_signatures(features: Features, labels: LabelsLike, share: float = 0.05) -> Screening:
    """Score each image by its squared coordinate on its class's first principal component.

    `share` is the most of a class that may be poisoned; 1.5 times as many images are flagged, in
    every class.

    >>> features = np.array([[0.0], [0.1], [0.2], [0.3], [5.0]])
    >>> spectral_signatures(features, np.zeros(5, int), share=0.1).flagged.tolist()
    [False, False, False, False, True]

    Reference: Tran, Li and Madry, "Spectral Signatures in Backdoor Attacks" (2018).
    """
    share = number("share", share, 0, 1 / SURPLUS)

    def screen(rows: np.ndarray) -> Screening:
        scores = _leading(rows, 1)[:, 0] ** 2
        ranks = np.argsort(np.argsort(-scores))
        return Screening(scores, ranks < round(SURPLUS * share * len(rows)))

    return by_class(screen, features, labels)


def activation_clustering(
    features: Features, labels: LabelsLike, share: float = 0.35, components: int = 10
) -> Screening:
    """Split each class in two by k-means, and flag a cluster that is at most `share` of it.

    The score is how much nearer an image is to the smaller cluster's centre than to the other, in
    the class's leading `components`.

    >>> features = np.array([[0.0], [0.1], [0.2], [0.3], [5.0]])
    >>> activation_clustering(features, np.zeros(5, int)).flagged.tolist()
    [False, False, False, False, True]

    Reference: Chen et al., "Detecting Backdoor Attacks on Deep Neural Networks by Activation
    Clustering" (2018), with PCA for their ICA.
    """
    share = number("share", share, 0, 0.5)
    components = integer("components", components, 1)

    def screen(rows: np.ndarray) -> Screening:
        rows = _leading(rows, components)
        rows /= max(rows.std(), 1e-30)
        centres = kmeans(rows, 2, seed=0)[0]
        sizes = np.bincount(vq(rows, centres)[0])
        distances = np.linalg.norm(rows[:, None] - centres[np.argsort(sizes)][None], axis=2)
        scores = distances[:, -1] - distances[:, 0]
        return Screening(scores, (scores > 0) & (sizes.min() <= share * len(rows)))

    return by_class(screen, features, labels)


def _leading(
    rows: Float[np.ndarray, "batch features"], count: int
) -> Float[np.ndarray, "batch count"]:
    """The coordinates of the rows on their own first principal components."""
    left, values, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return left[:, :count] * values[None, :count]
