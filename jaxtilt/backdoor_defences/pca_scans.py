"""Scanning a training set's low-variance components for a signal, before any model is trained.

Fit the basis to images that you trust: a signal that is in the data raises the variance along its
direction, and so moves out of the low-variance components.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.stats import median_abs_deviation

from jaxtilt.backdoor_defences.screening import FEWEST, Screening
from jaxtilt.checks import number
from jaxtilt.core.batching import map_images
from jaxtilt.core.images import checked
from jaxtilt.core.labels import labelled
from jaxtilt.core.shapes import ImagesLike, LabelsLike
from jaxtilt.pca.basis import Basis

# How often `signal_scan` moves its directions. Each time, an image counts by the square of what
# its score exceeds the usual by, within these bounds.
ROUNDS = 8
USUAL_SCORE = 1
LEAST_EXCESS = 0.01
MOST_EXCESS = 5
# About how many images its medians and spreads are taken from, and how many it scores at once.
SAMPLE = 4096
BLOCK = 256


def energy_scan(
    basis: Basis, images: ImagesLike, share: float = 0.02, limit: float = 3.0
) -> Screening:
    """Flag images with unusual energy in the components that hold the last `share` of the variance.

    The score is the logarithm of the whitened energy, in robust standard deviations above the
    median image's. Images above `limit` are flagged.

    >>> basis = Basis(jnp.full(3, 0.5), jnp.eye(3), jnp.array([1.0, 0.001, 0.001]))
    >>> images = np.array([[0.5, 0.5, value] for value in (0.510, 0.511, 0.512, 0.9)])
    >>> energy_scan(basis, images).flagged.tolist()
    [False, False, False, True]
    """
    images = checked(images)
    energy = map_images("scanning", Partial(_log_energy, _tail(basis, share)), images)
    scores = (energy - np.median(energy)) / _spread(energy)
    return Screening(scores, scores > number("limit", limit, 0))


def signal_scan(
    basis: Basis, images: ImagesLike, labels: LabelsLike, share: float = 0.02, limit: float = 4.0
) -> Screening:
    """Flag images that share one low-variance direction with others of their class.

    A faint signal adds little energy, but it adds it along the same direction in every poisoned
    image. The search starts from each class's mean in the whitened components, and moves towards
    the images that score highest. The score is an image's coordinate along the direction that the
    other images give, in robust standard deviations of the whole set's coordinates along it.
    Images above `limit` are flagged.
    """
    limit = number("limit", limit, 0)
    images, labels = labelled(images, labels)
    rows = map_images("scanning", Partial(_whitened, _tail(basis, share)), images)
    stride = max(len(rows) // SAMPLE, 1)
    rows -= np.median(rows[::stride], 0)[None]
    rows /= np.sqrt(np.vecdot(rows, rows))[:, None] + 1e-30
    sample = np.ascontiguousarray(rows[::stride])

    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights = np.ones(len(rows), np.float32)
    for _ in range(ROUNDS):
        scores = _agreement(rows, classes, weights, sample)
        weights = np.clip(scores - USUAL_SCORE, LEAST_EXCESS, MOST_EXCESS) ** 2
    scores[sizes[classes] < FEWEST] = 0
    return Screening(scores, scores > limit)


def _agreement(
    rows: Float[np.ndarray, "batch d"],
    classes: Int[np.ndarray, " batch"],
    weights: Float[np.ndarray, " batch"],
    sample: Float[np.ndarray, "sample d"],
) -> Float[np.ndarray, " batch"]:
    """How far each unit row lies along the weighted sum of the others in its class.

    The unit is the spread of the `sample` along that class's sum.
    """
    places = np.arange(len(rows))
    sums = csr_array((weights, (classes, places))) @ rows
    blocks = np.array_split(places, len(rows) // BLOCK + 1)
    along = np.concatenate([np.vecdot(rows[block], sums[classes[block]]) for block in blocks])
    usual = sample @ sums.T
    # A row's own part in the sum adds its weight.
    return (along - weights - np.median(usual, 0)[classes]) / _spread(usual)[classes]


def _tail(basis: Basis, share: float) -> Basis:
    tail = basis.select(np.asarray(basis.tail(share)))
    if len(tail.variances) < 2 or not tail.variances.sum() > 0:
        raise ValueError(f"too few components hold the last {share:.2%} of the variance")
    return tail


@jax.jit
def _whitened(tail: Basis, images: ImagesLike) -> Float[jax.Array, "batch d"]:
    """The smallest variances are underestimates, so their mean is added to each."""
    return tail.project(images) * jax.lax.rsqrt(tail.variances + tail.variances.mean())[None]


@jax.jit
def _log_energy(tail: Basis, images: ImagesLike) -> Float[jax.Array, " batch"]:
    return jnp.log((_whitened(tail, images) ** 2).sum(1) + 1e-30)


def _spread(values: Float[np.ndarray, " batch *rest"]) -> Float[np.ndarray, "*rest"]:
    """A standard deviation that outliers do not move."""
    return np.maximum(median_abs_deviation(values, scale="normal"), 1e-12).astype(np.float32)
