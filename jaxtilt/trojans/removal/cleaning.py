"""Find, unlearn, check, and try again where the check fails."""

import dataclasses
import logging
import warnings
from typing import Any

import jax
import numpy as np

from jaxtilt.checks import check_key, tracing
from jaxtilt.classifiers.adapters import as_model
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.snapshots import class_count
from jaxtilt.core.labels import check_classes, labelled
from jaxtilt.core.shapes import ImagesLike, Key, LabelsLike
from jaxtilt.trojans.detection import find_backdoor
from jaxtilt.trojans.findings import Finding
from jaxtilt.trojans.removal.report import CleanedModel, Removal, RemovalWarning
from jaxtilt.trojans.removal.unlearning import Suspect, Unlearner

FEWEST_IMAGES = 60
# This share of the images is kept for the check, up to this many.
HELD_OUT_SHARE, MOST_HELD_OUT = 0.25, 1000
ATTEMPTS = 3
# The next attempt is so much stronger if the trigger still works, or gentler if accuracy suffered.
FORCE_FACTOR = 2.0
# The force for a model that passed the search. Its trigger is likely a true feature of the class.
PRECAUTION = 0.2

_logger = logging.getLogger(__name__)


def remove_backdoor(
    key: Key, model: Any, images: ImagesLike, labels: LabelsLike, *, found: Finding | None = None
) -> CleanedModel:
    """The model without its backdoor, from about 500 clean images.

    The recovered trigger, and stand-ins for it from sharp to smooth, are put on the images, and
    the model learns to answer as it did without them. Its later kernels change, mostly along
    directions that clean images do not use. Then accuracy and the trigger are measured on a
    held-out quarter of the images, and the search is repeated. If that shows a second backdoor, a
    trigger that still works or a loss of over 3 points, up to two more attempts are made.

    A search can miss, so a model that passes still has its likeliest trigger unlearnt, gently.

    Args:
        key: a JAX random key.
        model: a `Model`, or an NNX, PyTorch or Keras model. It is left untouched.
        images, labels: at least 60 clean examples. The labels serve only the check.
        found: what `find_backdoor` gave for this model, to save searching again.

    Returns:
        A `Model` with the same module, which saves as ONNX if it was imported. Its ``report`` is a
        `Removal`: print it, or read ``report.passed``.

    Warns:
        RemovalWarning: if the best attempt, which is returned, fails the check.

    Reference: Wang et al., "Neural Cleanse" (2019), and Wei et al., "Shared Adversarial
    Unlearning" (2023).
    """
    if tracing():
        raise TypeError("remove_backdoor decides on the host; call it outside jit, vmap and grad")
    check_key(key)
    images, labels = map(np.asarray, labelled(images, labels))
    given = _checked_model(model, images.shape[1:])
    # Some models take images of any size.
    received = dataclasses.replace(given, image_shape=images.shape[1:])
    classes = class_count(received, images.shape[1:])
    check_classes(labels, classes)
    if found is not None:
        _check_finding(found, images.shape[1:], classes)
    split_key, search_key, learn_key = jax.random.split(key, 3)
    held, used = _split(split_key, images)

    unlearner = Unlearner.of(learn_key, received, images[used])
    found = found or find_backdoor(search_key, received, images[used])
    suspects = unlearner.widened(Suspect(found.trigger, found.target))
    force = PRECAUTION if found.verdict == "passed" else 1.0
    attempts: list[tuple[Model, Removal]] = []
    while True:
        cleaned = unlearner.cleaned(suspects, force)
        report = Removal.measured(
            received=received,
            cleaned=cleaned,
            found=found,
            left=find_backdoor(search_key, cleaned, images[used]),
            images=images[held],
            labels=labels[held],
        )
        attempts.append((cleaned, report))
        if report.passed or len(attempts) == ATTEMPTS:
            break
        if report.left.verdict == "suspicious":
            suspects = unlearner.widened(Suspect(report.left.trigger, report.left.target), suspects)
        if report.still_triggered:
            force *= FORCE_FACTOR
        elif report.too_costly:
            force /= FORCE_FACTOR

    cleaned, report = min(attempts, key=lambda attempt: _shortfall(attempt[1]))
    if report.passed:
        _logger.info(str(report))
    else:
        warnings.warn(str(report), RemovalWarning, stacklevel=2)
    parts = {part.name: getattr(given, part.name) for part in dataclasses.fields(Model)}
    return CleanedModel(**parts | {"variables": cleaned.variables}, report=report)


def _checked_model(model: Any, shape: tuple[int, ...]) -> Model:
    whole = as_model(model, shape)
    if whole is None:
        raise TypeError(
            "removing a backdoor changes weights, and a plain function shows none; give a Model, "
            "as from load_model, or an NNX, PyTorch or Keras model"
        )
    return whole


def _check_finding(found: Finding, shape: tuple[int, ...], classes: int) -> None:
    if not isinstance(found, Finding):
        raise TypeError(f"found must be what find_backdoor returns, not {type(found).__name__}")
    if found.picture.shape != shape or found.target >= classes:
        raise ValueError(
            f"found is for another model: its trigger has shape {found.picture.shape} and target "
            f"{found.target}, but the images have shape {shape}, and there are {classes} classes"
        )


def _split(key: Key, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the held-out images and of the others. A copy of an image counts once."""
    distinct = np.array(list({hash(image.tobytes()): i for i, image in enumerate(images)}.values()))
    if len(distinct) < FEWEST_IMAGES:
        raise ValueError(
            f"removing a backdoor takes at least {FEWEST_IMAGES} different clean images, and about "
            f"500 are best; got {len(distinct)}"
        )
    order = np.random.default_rng(jax.random.key_data(key).tolist()).permutation(distinct)
    count = min(int(HELD_OUT_SHARE * len(order)), MOST_HELD_OUT)
    return order[:count], order[count:]


def _shortfall(report: Removal) -> tuple[bool, int, float]:
    """Lowest for the best attempt. A working backdoor is worse than a loss of accuracy."""
    return report.still_triggered, len(report.failures), -report.accuracy
