"""Auditing any classifier, from its input gradients."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import pdist, squareform

from jaxtilt.auditing import findings, margins, tiles
from jaxtilt.auditing.findings import Audit
from jaxtilt.batching import map_batches
from jaxtilt.checks import integer
from jaxtilt.classifier import PROBABILITIES, Classifier, are_probabilities, as_classifier, logits
from jaxtilt.images import Array, as_float, checked, flatten
from jaxtilt.pca import Basis, matmul
from jaxtilt.prediction import batch_size

THRESHOLD = 1.5
FEWEST_IMAGES = 16
LEAST_FIDELITY = 0.6
# Each trial removes enough further components to move the boundary away by this factor.
STRIDE = 1.15
REACHES = (1, 3, 10, 30)


def audit_model(
    classifier: Classifier,
    images: Array,
    basis: Basis,
    *,
    threshold: float = THRESHOLD,
    sample: int = 128,
    key: jax.Array | None = None,
) -> Audit:
    """Check whether a classifier owes its fragility to directions that its answers do not need.

    More and more components are projected out of the images, starting with those that the model
    feels most and the data use least. Each trial moves the linearised boundary away from the median
    image, by some factor more than a random choice would, and keeps some share of the variance of
    the model's margins. The score is the largest factor times the square of that share.

    Args:
        classifier: any differentiable classifier.
        images: natural images of several classes. They need no labels.
        basis: of such images or, if they are large or few, of their `image_patches`.
        threshold: the score above which the model is suspicious.
        sample: how many of the images to use. Each costs up to nine gradients.
        key: picks the sample and the jitter, and is passed to a randomised model.
    """
    threshold, variances = findings.prepare(threshold, basis)
    images, sample = np.asarray(checked(images)), integer("sample", sample, FEWEST_IMAGES)
    shape = tiles.tile_shape(images.shape[1:], len(variances))
    if len(images) < FEWEST_IMAGES:
        raise ValueError(f"an audit needs at least {FEWEST_IMAGES} images, got {len(images)}")
    key = jax.random.key(0) if key is None else key
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    images = np.asarray(as_float(images[random.permutation(len(images))[:sample]]))
    trials = _Trials(as_classifier(classifier), basis, images, key)

    spectrum = np.sqrt((trials.nearest**2).sum(1).mean(0))
    order = findings.removal_order(spectrum, variances)
    left = np.cumsum(trials.energies[..., order[::-1]], 2)[..., ::-1]
    factors = np.maximum.accumulate(trials.factor(left, np.arange(len(order), 0, -1)))
    score = 1.0
    for count in np.flatnonzero(np.diff(np.floor(np.log(factors) / np.log(STRIDE)))) + 1:
        fidelity = trials.fidelity(order[:count])
        if not fidelity > LEAST_FIDELITY:
            break
        score = max(score, float(factors[count] * fidelity**2))

    def merit(mask: np.ndarray) -> float:
        factor = trials.factor(trials.energies @ ~mask, (~mask).sum())
        return factor * max(trials.fidelity(mask), 0) ** 2

    suspects = np.zeros(len(order), bool)
    if score > threshold:
        needed = int(np.clip(np.searchsorted(factors, score / threshold), 1, len(order) - 1))
        choices = (findings.suspects(spectrum, variances, needed, reach) for reach in REACHES)
        suspects = max(choices, key=merit)
    responses = trials.nearest.reshape(-1, len(order))[:, suspects]
    directions = findings.strongest(responses, trials.components[:, suspects], shape)
    return Audit(score, threshold, spectrum, variances, suspects, directions)


@dataclass
class _Trials:
    """What removing components does to a classifier on some images.

    Attributes:
        energies: the squares of `margins.normals` by component, shape ``(N, rivals, m)``.
        nearest: the unit normal of each image's nearest boundary, shape ``(N, tiles, m)``.
    """

    classifier: Classifier
    basis: Basis
    images: np.ndarray
    key: jax.Array

    def __post_init__(self) -> None:
        self.scores = self._batched(_logits, self.images)
        if are_probabilities(self.scores):
            raise ValueError(PROBABILITIES)
        self.energies, self.nearest, self.coordinates = self._batched(_probe, self.images)
        if not (np.isfinite(self.scores).all() and np.isfinite(self.energies).all()):
            raise ValueError("the classifier has NaN or infinite logits or gradients")
        self.steepness = np.median(self.energies.sum(2).max(1))
        if not self.steepness > 0:
            raise ValueError("the classifier's gradient is zero at most images: it cannot be read")
        if not (self.scores != self.scores[:1]).any():
            raise ValueError("the classifier gives all of the images the same logits")
        self.components = np.asarray(self.basis.components)
        answers, gaps = self.scores.argmax(1), squareform(pdist(flatten(self.images)))
        gaps[answers[:, None] == answers[None]] = gaps.max()
        self.room = np.median(gaps.min(1)) / 2

    def factor(self, energies: np.ndarray, kept: Any) -> Any:
        """How many times further the median boundary is with only `kept` components' energies.

        Removing components at random moves it too, by the root of the share kept; that is divided
        out. A robust model's linearised boundary may lie beyond the images of other classes, which
        means nothing, so distance counts only up to halfway to the nearest of them.
        """
        left = np.maximum(np.median(energies.max(1), 0), self.room**-2)
        return np.sqrt(np.maximum(self.steepness / left * kept / len(self.components), 1))

    def fidelity(self, removed: np.ndarray) -> float:
        """How well each prediction's lead over its runner-up is kept, as a share of variance.

        The variance is that of the difference between those two logits, over all the images.
        """
        rows = self.coordinates.reshape(-1, len(self.components))[:, removed]
        change = (rows @ self.components.T[removed]).reshape(self.coordinates.shape)
        changed = self._batched(_logits, self.images - tiles.join(change, self.images.shape[1:]))
        second, first = np.argsort(self.scores, 1)[:, -2:].T
        before, after = (x[:, first] - x[:, second] for x in (self.scores, changed))
        return 1 - np.mean((after - before).diagonal() ** 2 / np.maximum(before.var(0), 1e-30))

    def _batched(self, function: Any, images: np.ndarray) -> Any:
        def call(_: np.ndarray, batch: np.ndarray) -> Any:
            return function(self.classifier, self.basis, batch, self.key)

        # Each image takes several gradients at once.
        return map_batches("auditing", batch_size(self.classifier, images) // 4, call, images)


@jax.jit
def _logits(classifier: Classifier, _: Basis, images: Any, key: Any) -> jax.Array:
    return logits(classifier, images, key)


@jax.jit
def _probe(classifier: Classifier, basis: Basis, images: Any, key: Any) -> tuple[Any, ...]:
    normals, size = margins.normals(classifier, images, key), len(basis.mean)
    rows = tiles.split(normals.reshape(-1, *images.shape[1:]), size, "constant")
    normals = matmul(rows, basis.components).reshape(*normals.shape[:2], *rows.shape[1:])
    energies = (normals**2).sum(2)
    totals = energies.sum(2)
    nearest = normals[jnp.arange(len(images)), totals.argmax(1)]
    nearest /= jnp.sqrt(totals.max(1) + 1e-30)[:, None, None]
    coordinates = matmul(tiles.split(images, size) - basis.mean[None, None], basis.components)
    return energies, nearest, coordinates
