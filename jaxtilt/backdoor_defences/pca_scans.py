"""Scanning a training set's low-variance components for a signal, before any model is trained.

Fit the basis to images that you trust: a signal that is in the data raises the variance along its
direction, and so moves out of the low-variance components.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.sparse import csr_array
from scipy.stats import median_abs_deviation

from jaxtilt.auditing import low_variance
from jaxtilt.backdoor_defences.screening import FEWEST, Screening
from jaxtilt.checks import number
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.images import Array
from jaxtilt.core.labels import labelled
from jaxtilt.pca.basis import Basis, matmul

ROUNDS = 8


def energy_scan(basis: Basis, images: Array, share: float = 0.02, limit: float = 3.0) -> Screening:
    """Flag images with unusual energy in the components that hold the last `share` of the variance.

    The score is the logarithm of the whitened energy, in robust standard deviations above the
    median image's. Images above `limit` are flagged.
    """
    energy = predict(Partial(_log_energy, *_whitening(basis, images, share)), images)[:, 1]
    scores = (energy - np.median(energy)) / _spread(energy)
    return Screening(scores, scores > number("limit", limit, 0))


def signal_scan(
    basis: Basis, images: Array, labels: Array, share: float = 0.02, limit: float = 4.0
) -> Screening:
    """Flag images that share one low-variance direction with others of their class.

    A faint signal adds little energy, but it adds it along the same direction in every poisoned
    image. The search starts from each class's mean in the whitened components, and moves towards
    the images that score highest. The score is an image's coordinate along the direction that the
    other images give, in robust standard deviations of the whole set's coordinates along it.
    Images above `limit` are flagged.
    """
    limit, (images, labels) = number("limit", limit, 0), labelled(images, labels)
    rows = predict(Partial(_whitened, *_whitening(basis, images, share)), images)
    sample = rows[:: max(len(rows) // 4096, 1)].copy()
    centre = np.median(sample, 0)[None]
    for block in (rows, sample):
        block -= centre
        block /= np.sqrt(np.einsum("ij,ij->i", block, block))[:, None] + 1e-30

    # All classes take their rounds together.
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights, places = np.ones(len(rows), np.float32), np.arange(len(rows))
    for _ in range(ROUNDS):
        directions = csr_array((weights, (classes, places))) @ rows
        usual, own = sample @ directions.T, np.empty_like(weights)
        for part in np.array_split(places, len(rows) // 256 + 1):
            own[part] = np.vecdot(rows[part], directions[classes[part]])
        scores = (own - weights - np.median(usual, 0)[classes]) / _spread(usual)[classes]
        weights = np.clip(scores - 1, 0.01, 5) ** 2
    scores[sizes[classes] < FEWEST] = 0
    return Screening(scores, scores > limit)


def _whitening(basis: Basis, images: Array, share: float) -> tuple[Basis, jax.Array]:
    """The smallest variances are underestimates, so their mean is added to each."""
    basis.centre(images[:1])
    tail = low_variance(basis, share)
    variances = basis.variances[tail]
    if tail.sum() < 2 or not variances.sum() > 0:
        raise ValueError(f"too few components hold the last {share:.2%} of the variance")
    return basis, basis.components[:, tail] * jax.lax.rsqrt(variances + variances.mean())[None]


def _whitened(basis: Basis, whitening: jax.Array, images: jax.Array) -> jax.Array:
    return matmul(basis.centre(images), whitening)


def _log_energy(basis: Basis, whitening: jax.Array, images: jax.Array) -> jax.Array:
    return jnp.log((_whitened(basis, whitening, images) ** 2).sum(1) + 1e-30)


def _spread(values: np.ndarray) -> np.ndarray:
    return np.maximum(median_abs_deviation(values, scale="normal"), 1e-12).astype(np.float32)
