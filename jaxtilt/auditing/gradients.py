"""Auditing any classifier, from its input gradients."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import pdist, squareform

from jaxtilt.auditing import findings
from jaxtilt.auditing.coverage import NEGLIGIBLE, Coverage
from jaxtilt.auditing.findings import Audit
from jaxtilt.auditing.normals import boundary_normals
from jaxtilt.checks import integer
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.outputs import PROBABILITIES, are_finite, are_probabilities
from jaxtilt.classifiers.prediction import batch_size
from jaxtilt.classifiers.snapshots import logits, snapshot
from jaxtilt.core import programs
from jaxtilt.core.batching import map_batches
from jaxtilt.core.images import Array, as_float, checked, flatten
from jaxtilt.pca import tiles
from jaxtilt.pca.basis import Basis, matmul
from jaxtilt.pca.dense import fit_pca

THRESHOLD = 1.5
FEWEST_IMAGES = 16
LEAST_FIDELITY = 0.6
# Each trial removes enough further components to move the boundary away by this factor.
STRIDE = 1.15
REACHES = (1, 3, 10, 30)
# A basis of few images raises the score of a clean convnet, to 1.4 at most on MNIST.
DOUBT = 4 / 3
# Images of more values than this are audited by tiles alone.
MOST_DIMENSIONS = 4096
MOST_BASIS_IMAGES = 10_000
# Noise that gets past rounding, and how many times the gradients' slope its effect may be.
NOISE, MOST_UNEXPLAINED = 4 / 255, 3
UNREADABLE = "it cannot be audited so. If it rounds its input, use bpda() for that step"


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

    With a basis of few images, the model passes only if removing every component that the basis has
    not seen would barely move the boundary. If it would, or if the score is only just above the
    threshold, the verdict is "cannot tell".

    Args:
        classifier: any differentiable classifier.
        images: natural images of several classes. They need no labels.
        basis: of such images or, if they are large, of their `image_patches`.
        threshold: the score above which the model is suspicious.
        sample: how many of the images to use. Each costs up to nine gradients.
        key: picks the sample and the jitter, and is passed to a randomised model.
    """
    threshold, coverage = findings.prepare(threshold, basis)
    images, sample = np.asarray(checked(images)), integer("sample", sample, FEWEST_IMAGES)
    shape = tiles.tile_shape(images.shape[1:], len(basis.mean))
    if len(images) < FEWEST_IMAGES:
        raise ValueError(f"an audit needs at least {FEWEST_IMAGES} images, got {len(images)}")
    key = jax.random.key(0) if key is None else key
    shuffled = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(len(images))
    probes = np.asarray(as_float(images[shuffled[:sample]]))
    trials = _Trials(snapshot(classifier, images.shape[1:], key), basis, coverage, probes, key)

    own = images[shuffled[:MOST_BASIS_IMAGES]]
    if trials.basis_is_of_these_images():
        # They have nothing in the unseen components, so removing those would always seem harmless.
        score, images_needed = _split_score(trials, own, sample, threshold)
    else:
        score = trials.score()
        settled = trials.settles(score, threshold)
        images_needed = None if settled else Coverage.needed_for(len(basis.mean))
    if score <= threshold and len(basis.mean) < images[0].size <= MOST_DIMENSIONS:
        # Tiles do not show what is flat only in one place, such as a corner that is always black.
        whole_score, images_needed = _split_score(trials, own, sample, threshold)
        score = max(score, whole_score)

    suspects = np.zeros(len(basis.mean), bool)
    if score > threshold and images_needed is None:
        suspects = trials.suspects(score / threshold)
    responses = trials.nearest.reshape(-1, len(suspects))[:, suspects]
    directions = findings.strongest(responses, trials.components[:, suspects], shape)
    variances = np.asarray(basis.variances)
    return Audit(score, threshold, trials.spectrum, variances, suspects, directions, images_needed)


def _split_score(
    trials: "_Trials", images: np.ndarray, sample: int, threshold: float
) -> tuple[float, int | None]:
    """The score, and the images needed, with a basis of most of `images` and trials on the rest."""
    different = {image.tobytes(): index for index, image in enumerate(images)}
    images = images[list(different.values())]
    held = min(sample, max(len(images) // 4, FEWEST_IMAGES))
    needed = Coverage.needed_for(images[0].size) + sample
    if len(images) - held < FEWEST_IMAGES:
        return 1.0, needed
    basis, probes = fit_pca(images[held:]), np.asarray(as_float(images[:held]))
    again = _Trials(trials.classifier, basis, Coverage.of(basis), probes, trials.key)
    score = again.score()
    return score, None if again.settles(score, threshold) else needed


@dataclass
class _Trials:
    """What removing components does to a classifier on some images.

    Attributes:
        energies: the squares of `boundary_normals` by component, shape ``(N, rivals, m)``.
        nearest: the unit normal of each image's nearest boundary, shape ``(N, tiles, m)``.
    """

    classifier: Classifier
    basis: Basis
    coverage: Coverage
    images: np.ndarray
    key: jax.Array

    def __post_init__(self) -> None:
        self.scores = self._batched(_logits, self.images)
        if are_probabilities(self.scores):
            raise ValueError(PROBABILITIES)
        self.energies, self.nearest, self.coordinates = self._batched(_probe, self.images)
        if not (are_finite(self.scores).all() and np.isfinite(self.energies).all()):
            raise ValueError("the classifier has NaN or infinite logits or gradients")
        self.steepness = np.median(self.energies.sum(2).max(1))
        if not self.steepness > 0:
            raise ValueError(f"the classifier's gradient is zero at most images: {UNREADABLE}")
        if not (self.scores != self.scores[:1]).any():
            raise ValueError("the classifier gives all of the images the same logits")
        self.components = np.asarray(self.basis.components)
        answers, gaps = self.scores.argmax(1), squareform(pdist(flatten(self.images)))
        gaps[answers[:, None] == answers[None]] = gaps.max()
        self.room = np.median(gaps.min(1)) / 2
        self._check_gradients()
        self.spectrum = np.sqrt((self.nearest**2).sum(1).mean(0))
        self.order = findings.removal_order(self.spectrum, self.coverage.variances)

    def factors(self, order: np.ndarray) -> np.ndarray:
        """The `factor` after removing none, one, two, ... of the components in this order."""
        left = np.cumsum(self.energies[..., order[::-1]], 2)[..., ::-1]
        return np.maximum.accumulate(self.factor(left, np.arange(len(order), 0, -1)))

    def score(self) -> float:
        """The best of the trials that remove more and more components.

        In a rough basis a tilt spans many components, and cancels on the data only if all of them
        go. So one bad trial does not end the search, and the plain order is tried as well.
        """
        score = 1.0
        for order in (self.order, np.arange(len(self.order))[::-1]):
            factors = self.factors(order)
            strides = np.floor(np.log(factors) / np.log(STRIDE))
            for count in np.flatnonzero(np.diff(strides))[::-1] + 1:
                if factors[count] <= score:
                    break
                if (fidelity := self.fidelity(order[:count])) > LEAST_FIDELITY:
                    score = max(score, float(factors[count] * fidelity**2))
        return score

    def suspects(self, factor: float) -> np.ndarray:
        """The mask of components whose removal gains this factor; empty if none does."""
        needed = max(int(np.searchsorted(self.factors(self.order), factor)), 1)
        if needed == len(self.order):
            return np.zeros(needed, bool)

        def merit(mask: np.ndarray) -> float:
            gained = self.factor(self.energies @ ~mask, (~mask).sum())
            return gained * max(self.fidelity(mask), 0) ** 2

        variances = self.coverage.variances
        choices = [findings.suspects(self.spectrum, variances, needed, reach) for reach in REACHES]
        return max(choices, key=merit)

    def settles(self, score: float, threshold: float) -> bool:
        """Whether the basis has seen enough for this score to be a verdict."""
        if self.coverage.ample:
            return True
        if score > threshold:
            return score > DOUBT * threshold
        # The unseen components must hide no more than those of an ample basis could.
        seen = self.energies[..., : self.coverage.seen].sum(2)
        return bool(self.factor(seen, len(self.order) / 2) <= threshold)

    def basis_is_of_these_images(self) -> bool:
        """Whether the basis was fitted to few images, and some of these were among them."""
        unseen = (self.coordinates[..., self.coverage.seen :] ** 2).sum((1, 2))
        inside = unseen < NEGLIGIBLE * self.coverage.variances[0]
        whole = len(self.order) == self.images[0].size
        return whole and not self.coverage.ample and inside.mean() > 1 / 4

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

    def _check_gradients(self) -> None:
        """Refuse a model whose answers move far more under noise than its gradients account for."""
        noise = np.random.default_rng(0).uniform(-NOISE, NOISE, self.images.shape)
        noisy = np.clip(self.images + noise, 0, 1).astype(np.float32)
        second, first = np.argsort(self.scores, 1)[:, -2:].T
        rows = np.arange(len(first))
        before, after = (
            x[rows, first] - x[rows, second] for x in (self.scores, self._batched(_logits, noisy))
        )
        slopes = np.abs(after - before) / np.maximum(before, 1e-30) / np.std(noisy - self.images)
        if np.median(slopes) > MOST_UNEXPLAINED * max(
            np.sqrt(self.steepness), 1 / max(self.room, 1e-30)
        ):
            raise ValueError(
                f"the classifier reacts far more than its gradient shows: {UNREADABLE}"
            )

    def _batched(self, function: Any, images: np.ndarray) -> Any:
        def call(_: np.ndarray, batch: np.ndarray) -> Any:
            return function(self.classifier, self.basis, batch, self.key)

        # Each image takes several gradients at once.
        return map_batches("auditing", batch_size(self.classifier, images) // 4, call, images)


@programs.jit
def _logits(classifier: Classifier, _: Basis, images: Any, key: Any) -> jax.Array:
    return logits(classifier, images, key)


@programs.jit
def _probe(classifier: Classifier, basis: Basis, images: Any, key: Any) -> tuple[Any, ...]:
    normals, size = boundary_normals(classifier, images, key), len(basis.mean)
    rows = tiles.split(normals.reshape(-1, *images.shape[1:]), size, "constant")
    normals = matmul(rows, basis.components).reshape(*normals.shape[:2], *rows.shape[1:])
    energies = (normals**2).sum(2)
    totals = energies.sum(2)
    nearest = normals[jnp.arange(len(images)), totals.argmax(1)]
    nearest /= jnp.sqrt(totals.max(1) + 1e-30)[:, None, None]
    coordinates = matmul(tiles.split(images, size) - basis.mean[None, None], basis.components)
    return energies, nearest, coordinates
