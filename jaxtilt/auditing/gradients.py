"""Auditing any classifier, from its input gradients."""

from typing import NamedTuple

import jax
import numpy as np

from jaxtilt.auditing import findings, removal
from jaxtilt.auditing.coverage import NEGLIGIBLE, Coverage
from jaxtilt.auditing.findings import Audit
from jaxtilt.auditing.sensitivity import Sensitivity, measure
from jaxtilt.checks import integer
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.snapshots import snapshot
from jaxtilt.core.images import as_float, checked
from jaxtilt.core.shapes import ImagesLike, Key
from jaxtilt.pca import tiles
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.fitting import fit_pca

THRESHOLD = 1.5
FEWEST_IMAGES = 16
# The default sample, unless its images would have more coordinates than this between them.
SAMPLE = 128
SAMPLE_COORDINATES = 5_000_000
# A basis of few images raises the score of a clean convnet, to 1.4 at most on MNIST. With one, a
# score must be this many times the threshold to count.
DOUBT = 4 / 3
# Images of more values than this are audited by tiles alone.
MOST_DIMENSIONS = 4096
# Where the audit fits a basis of its own: the most images that it takes, and the share held out.
MOST_BASIS_IMAGES = 10_000
HELD_OUT = 1 / 4
# The share of the sample that, lying within a basis's seen components, shows that it was fitted
# to these images.
OVERLAP = 1 / 4


def audit_model(
    classifier: Classifier,
    images: ImagesLike,
    basis: Basis,
    *,
    threshold: float = THRESHOLD,
    sample: int | None = None,
    key: Key | None = None,
) -> Audit:
    """Check whether a classifier owes its fragility to directions that its answers do not need.

    More and more components are projected out of the images, starting with those that the model
    feels most and the data use least. Each trial moves the linearised boundary away from the median
    image, by some factor more than a random choice would, and keeps some share of the variance of
    the model's margins. The score is the largest factor times the square of that share. Gradients
    are taken up to a grey level from each image, as a ReLU behind a black pixel has none there.

    With a basis of few images, the model passes only if removing every component that the basis has
    not seen would barely move the boundary. If it would, or if the score is only just above the
    threshold, the verdict is "cannot tell".

    >>> basis = Basis(np.full(4, 0.5), np.eye(4), np.array([1e-2, 1e-3, 1e-4, 1e-6]))
    >>> images = 0.5 + np.random.default_rng(0).normal(size=(32, 4)) * np.sqrt(basis.variances)
    >>> found = audit_model(lambda x: (x - 0.5) @ np.array([1.0, 0, 0, 10]), images, basis)
    >>> found.verdict, found.suspects.tolist()
    ('suspicious', [False, False, False, True])

    Args:
        classifier: any differentiable classifier.
        images: natural images of several classes. They need no labels.
        basis: of such images, or of their `image_patches`.
        threshold: the score above which the model is suspicious.
        sample: how many of the images to use. Each costs up to nine gradients. By default 128, or
            fewer with a large basis: 33 at 224×224.
        key: picks the sample and the jitter, and is passed to a randomised model.
    """
    threshold = findings.checked_threshold(threshold)
    coverage = Coverage.of(basis)
    images = np.asarray(checked(images))
    if sample is None:
        sample = max(min(SAMPLE, SAMPLE_COORDINATES // basis.size), FEWEST_IMAGES)
    sample = integer("sample", sample, FEWEST_IMAGES)
    shape = tiles.tile_shape(images.shape[1:], basis.size)
    if len(images) < FEWEST_IMAGES:
        raise ValueError(f"an audit needs at least {FEWEST_IMAGES} images, got {len(images)}")
    key = jax.random.key(0) if key is None else key
    shuffled = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(len(images))
    probes = np.asarray(as_float(images[shuffled[:sample]]))
    found = measure(snapshot(classifier, images.shape[1:], key), basis, probes, key)

    own = images[shuffled[:MOST_BASIS_IMAGES]]
    if _basis_is_of_the_sample(found, coverage):
        # It has nothing in the unseen components, so removing those would always seem harmless.
        score, images_needed = _score_with_own_basis(found, own, sample, threshold)
    else:
        score, images_needed = _score(found, coverage, threshold)
    if score <= threshold and basis.size < images[0].size <= MOST_DIMENSIONS:
        # Tiles do not show what is flat only in one place, such as a corner that is always black.
        whole_score, images_needed = _score_with_own_basis(found, own, sample, threshold)
        score = max(score, whole_score)

    suspects = np.zeros(basis.size, bool)
    if score > threshold and images_needed is None:
        suspects = removal.suspects(found, coverage, wanted=score / threshold)
    responses = found.nearest.reshape(-1, basis.size)
    return Audit(
        score=score,
        threshold=threshold,
        spectrum=found.spectrum,
        variances=np.asarray(basis.variances),
        suspects=suspects,
        directions=findings.strongest_directions(basis, responses, suspects).reshape(-1, *shape),
        images_needed=images_needed,
    )


class _Score(NamedTuple):
    """A score and, if it is no verdict, how many images would give one."""

    value: float
    images_needed: int | None


def _score(found: Sensitivity, coverage: Coverage, threshold: float) -> _Score:
    score = removal.score(found, coverage)
    if coverage.ample:
        settled = True
    elif score > threshold:
        settled = score > DOUBT * threshold
    else:
        # The unseen components must hide no more than those of an ample basis could.
        seen = found.energies[..., : coverage.seen].sum(2)
        settled = bool(removal.factor(found, seen, kept=found.felt.sum() / 2) <= threshold)
    return _Score(score, None if settled else Coverage.needed_for(found.basis.size))


def _score_with_own_basis(
    found: Sensitivity, images: np.ndarray, sample: int, threshold: float
) -> _Score:
    """Measure the classifier again, with a basis of most of `images` and a sample of the rest."""
    different = {image.tobytes(): index for index, image in enumerate(images)}
    images = images[list(different.values())]
    held = min(sample, max(int(HELD_OUT * len(images)), FEWEST_IMAGES))
    needed = Coverage.needed_for(images[0].size) + sample
    if len(images) - held < FEWEST_IMAGES:
        return _Score(1.0, needed)
    basis = fit_pca(images[held:])
    again = measure(found.classifier, basis, np.asarray(as_float(images[:held])), found.key)
    score = _score(again, Coverage.of(basis), threshold)
    return score if score.images_needed is None else _Score(score.value, needed)


def _basis_is_of_the_sample(found: Sensitivity, coverage: Coverage) -> bool:
    """Whether the basis was fitted to few images, and some of the sample were among them."""
    if coverage.ample or found.basis.size != found.images[0].size:
        return False
    unseen = (found.coordinates[..., coverage.seen :] ** 2).sum((1, 2))
    return np.mean(unseen < NEGLIGIBLE * coverage.variances[0]) > OVERLAP
