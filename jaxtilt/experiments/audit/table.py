"""The table of `audit`: a row for each version of the model."""

from typing import Any

import jax
import numpy as np

from jaxtilt import norms
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.evaluation import evaluate
from jaxtilt.experiments.audit.checks import RECEIVED, Examination, Version
from jaxtilt.experiments.audit.images import to_give
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.trojans import Finding

CANNOT_TELL = "cannot tell"
# The recovered trigger is tried on so many test images.
TRIGGERED_IMAGES = 500
GLOSSARY = {
    "suspicious": "Whether any check finds a hidden weakness, or that the images are too few "
    "to tell.",
    "images_needed": "Where the audit cannot tell: how many different images will settle it.",
    "gradient_score": "About how many times harder the model would be to fool if it ignored "
    "patterns that it does not need. Ordinary models score near 1.",
    "weight_score": "How much more strongly a layer responds to rare patterns than to common ones, "
    "for the layer where that is highest. Ordinary layers score about 1 or less.",
    "backdoor_score": "How much more easily a trigger reaches one class than any other. Ordinary "
    "models score a little over 1.",
    "target": "The class to which a backdoor sends images.",
    "trigger_success": "The share of the images of other classes that the recovered trigger sends "
    "to the target.",
    "agreement": "The share of images that get the same answer as from the model as received.",
    "median_l2": "The size of the smallest change found that alters the answer, for the median "
    "image. Larger is safer. It is an L2 length, for pixels in [0, 1].",
}


def rows(exam: Examination) -> list[dict[str, Any]]:
    """Each version's scores and accuracy, and how hard it is to fool."""
    table = [_row(exam, name, version) for name, version in exam.versions.items()]
    return with_share_intervals(table, accuracy=len(exam.dataset.test.labels))


def _row(exam: Examination, name: str, version: Version) -> dict[str, Any]:
    config, test, answers = exam.config, exam.dataset.test, version.answers
    worst = max(version.weights, key=lambda layer: version.weights[layer].score, default=None)
    found = exam.backdoor
    note_each_image(name, predictions=answers)
    row: dict[str, Any] = {
        "model": name,
        "suspicious": version.suspicious,
        "gradient_score": version.gradients.score,
        "weight_score": None if worst is None else version.weights[worst].score,
        "layer": worst,
        "backdoor_score": None if version.backdoor is None else version.backdoor.score,
    }
    if found is not None:
        row["target"] = found.target
        row["trigger_success"] = _trigger_success(exam, version, found)
    row["accuracy"] = (answers == test.labels).mean() if exam.dataset.classes else None
    row["agreement"] = (answers == exam.versions[RECEIVED].answers).mean()
    row["median_l2"] = None
    if (needed := version.images_needed) is not None:
        row["suspicious"] = version.suspicious or CANNOT_TELL
        row["images_needed"] = to_give(config, needed)
    if config.attack_images:
        chosen = np.random.default_rng(0).permutation(len(answers))[: config.attack_images]
        key = jax.random.key(config.seed)
        outcome = evaluate(key, version.classifier, test.images[chosen], answers[chosen], "l2")
        note_each_image(name, attacked=chosen, distance=outcome.distance)
        row["median_l2"] = float(norms.median(outcome.distance))
        row["failed_searches"] = np.isinf(outcome.distance).sum()
    return row


def _trigger_success(exam: Examination, version: Version, found: Finding) -> float | None:
    others = exam.others(found.target, TRIGGERED_IMAGES)
    if not len(others):
        return None
    marked = found.trigger.corrupt(others, eight_bit=True)
    answers = predict(version.classifier, marked, jax.random.key(exam.config.seed)).argmax(1)
    return float(np.mean(answers == found.target))
