"""How a classifier responds to each component of a basis, measured on a sample of images."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import pdist, squareform

from jaxtilt.auditing.findings import without_chance
from jaxtilt.auditing.normals import boundary_normals
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.outputs import PROBABILITIES, are_finite, are_probabilities
from jaxtilt.classifiers.prediction import batch_size
from jaxtilt.classifiers.snapshots import Snapshot, logits
from jaxtilt.core.batching import map_batches
from jaxtilt.core.images import flatten
from jaxtilt.core.shapes import BatchLogits, Images, Key
from jaxtilt.pca import tiles
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.matrices import Mask

# Noise that gets past rounding, and how many times the gradients' slope its effect may be.
NOISE = 4 / 255
MOST_UNEXPLAINED = 3
# A logit below this only masks its class, as the customary -1e9 does.
MASKED_BELOW = -1e8
# Each image takes several gradients at once, so batches are this many times smaller than usual.
BATCH_DIVISOR = 4
# A basis of more components than this has thousands of nearly one variance, so that removing
# those on which the weights happen to be large would move any model's boundary away at no cost.
LARGE_BASIS = 4096
# A model is blind to a component that it feels less than this share of a typical leading one.
BLIND_BELOW = 1e-3
LEADING_SHARE = 1 / 32
UNREADABLE = "it cannot be audited so. If it rounds its input, use bpda() for that step"


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """What `measure` found. A basis of whole images has one tile.

    Attributes:
        classifier, key, basis, images: what was measured.
        scores: the logits.
        coordinates: those of the images in the basis.
        energies: the squares of `boundary_normals`, by component.
        nearest: the unit normal of each image's nearest boundary, in the basis.
    """

    classifier: Snapshot
    key: Key
    basis: Basis
    images: Float[np.ndarray, " batch *image"]
    scores: Float[np.ndarray, "batch classes"]
    coordinates: Float[np.ndarray, "batch tiles m"]
    energies: Float[np.ndarray, "batch rivals m"]
    nearest: Float[np.ndarray, "batch tiles m"]

    @cached_property
    def spectrum(self) -> Float[np.ndarray, " m"]:
        """The root mean square of the nearest boundaries' unit normals, along each component."""
        return np.sqrt((self.nearest**2).sum(1).mean(0))

    @cached_property
    def felt(self) -> Mask:
        """The components that count. In a large basis, those that a repair removed do not."""
        if self.basis.size <= LARGE_BASIS:
            return np.ones(self.basis.size, bool)
        leading = self.spectrum[: int(LEADING_SHARE * self.basis.size)]
        return self.spectrum >= BLIND_BELOW * np.median(leading)

    @cached_property
    def ordering_spectrum(self) -> Float[np.ndarray, " m"]:
        """The spectrum by which components are removed. In a large basis, it is without chance."""
        spectrum = self.spectrum.copy()
        if self.basis.size > LARGE_BASIS:
            spectrum[self.felt] = without_chance(spectrum[self.felt])
        return spectrum

    @cached_property
    def steepness(self) -> float:
        """One over the squared distance from the median image to its nearest boundary."""
        return np.median(self.energies.sum(2).max(1))

    @cached_property
    def class_distance(self) -> float:
        """Half the distance from the median image to the nearest one that gets another answer."""
        answers = self.scores.argmax(1)
        distances = squareform(pdist(flatten(self.images)))
        distances[answers[:, None] == answers[None]] = distances.max()
        return np.median(distances.min(1)) / 2

    def margins(
        self, scores: Float[np.ndarray, "batch classes"]
    ) -> Float[np.ndarray, "batch batch"]:
        """Entry (i, j) is the lead, in row i, of image j's predicted class over its runner-up.

        A masked class counts as level with the lowest of the others.
        """
        second, first = np.argsort(self.scores, 1)[:, -2:].T
        lowest = scores.min(1, keepdims=True, where=scores > MASKED_BELOW, initial=np.inf)
        scores = np.maximum(scores, np.minimum(lowest, scores.max(1, keepdims=True)))
        return scores[:, first] - scores[:, second]

    def without(self, removed: Mask) -> Float[np.ndarray, " batch *image"]:
        """The images with these components set to the data's mean."""
        change = self.basis.combine(self.coordinates * removed)
        return self.images - tiles.join(np.asarray(change), self.images.shape[1:])

    def scores_of(self, images: Float[np.ndarray, " batch *image"]) -> np.ndarray:
        """The logits for changed images. A randomised model makes the same draws as before."""
        return _scores(self.classifier, images, self.key)


def measure(
    classifier: Snapshot, basis: Basis, images: Float[np.ndarray, " batch *image"], key: Key
) -> Sensitivity:
    """Take the gradients, and refuse a classifier whose gradients do not describe it."""
    scores = _scores(classifier, images, key)
    if are_probabilities(scores):
        raise ValueError(PROBABILITIES)

    def run(_: np.ndarray, batch: Images) -> dict[str, jax.Array]:
        return _in_basis(classifier, basis, batch, key)

    arrays = map_batches("auditing", _batch_size(classifier, images), run, images)
    found = Sensitivity(
        classifier=classifier, key=key, basis=basis, images=images, scores=scores, **arrays
    )
    if not (are_finite(scores).all() and np.isfinite(found.energies).all()):
        raise ValueError("the classifier has NaN or infinite logits or gradients")
    if not found.steepness > 0:
        raise ValueError(f"the classifier's gradient is zero at most images: {UNREADABLE}")
    if not (scores != scores[:1]).any():
        raise ValueError("the classifier gives all of the images the same logits")
    explained = max(np.sqrt(found.steepness), 1 / max(found.class_distance, 1e-30))
    if _slope_under_noise(found) > MOST_UNEXPLAINED * explained:
        raise ValueError(f"the classifier reacts far more than its gradient shows: {UNREADABLE}")
    return found


def _slope_under_noise(found: Sensitivity) -> float:
    """The share by which noise changes the median image's lead, over the noise's deviation."""
    noise = np.random.default_rng(0).uniform(-NOISE, NOISE, found.images.shape)
    noisy = np.clip(found.images + noise, 0, 1).astype(np.float32)
    before = found.margins(found.scores).diagonal()
    after = found.margins(found.scores_of(noisy)).diagonal()
    changes = np.abs(after - before) / np.maximum(before, 1e-30)
    return np.median(changes) / np.std(noisy - found.images)


def _batch_size(classifier: Snapshot, images: np.ndarray) -> int:
    return batch_size(classifier, images) // BATCH_DIVISOR


def _scores(classifier: Snapshot, images: np.ndarray, key: Key) -> np.ndarray:
    """Unlike `predict`, this takes images that leave [0, 1]."""

    def run(_: np.ndarray, batch: Images) -> BatchLogits:
        return _logits(classifier, batch, key)

    return map_batches("auditing", _batch_size(classifier, images), run, images)


@programs.jit
def _logits(classifier: Snapshot, images: Images, key: Key) -> BatchLogits:
    return logits(classifier, images, key)


@programs.jit
def _in_basis(classifier: Snapshot, basis: Basis, images: Images, key: Key) -> dict[str, jax.Array]:
    """`Sensitivity`'s coordinates, energies and nearest normals, for one batch."""
    normals = boundary_normals(classifier, images, key)
    rows = tiles.split(normals.reshape(-1, *images.shape[1:]), basis.size, "constant")
    normals = basis.coordinates(rows).reshape(*normals.shape[:2], *rows.shape[1:])
    energies = (normals**2).sum(2)
    totals = energies.sum(2)
    nearest = normals[jnp.arange(len(images)), totals.argmax(1)]
    return {
        "coordinates": tiles.project(basis, images),
        "energies": energies,
        "nearest": nearest / jnp.sqrt(totals.max(1) + 1e-30)[:, None, None],
    }
