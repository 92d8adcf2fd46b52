"""Send images to each wrong class with several attacks, as Carlini and Wagner (2017) do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxtilt import attacks, norms, store
from jaxtilt.attacks import Attack
from jaxtilt.attacks.driver.entry import attack
from jaxtilt.attacks.goals import targeted
from jaxtilt.checks import integer, one_of
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.budgets import COMPARED_VALUES
from jaxtilt.core.intervals import with_interval
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import Key
from jaxtilt.experiments.common.caching import resumable
from jaxtilt.experiments.common.model_keys import classifier_key
from jaxtilt.experiments.common.settings import each
from jaxtilt.norms.l0 import L0
from jaxtilt.report import Row

_FIRST_EPSILON = 1 / 1024
METHODS = {
    "cw_l0": attacks.carlini_wagner("l0", per_pixel=True),
    "cw_l0_literal": attacks.carlini_wagner_literal("l0", per_pixel=True),
    "jsma_logits": attacks.jsma(on="logits"),
    "jsma_probabilities": attacks.jsma(on="probabilities"),
    "cw_l2": attacks.carlini_wagner("l2"),
    "cw_l2_literal": attacks.carlini_wagner_literal("l2"),
    "deepfool": attacks.deepfool(),
    "cw_linf": attacks.carlini_wagner("linf"),
    "cw_linf_literal": attacks.carlini_wagner_literal("linf"),
    "fgsm": attacks.smallest_epsilon(attacks.fgsm(_FIRST_EPSILON), growth=1.25, bisections=4),
    "bim": attacks.smallest_epsilon(attacks.bim(_FIRST_EPSILON)),
}
EXAMPLE_TARGETS = 9


@dataclass(frozen=True, kw_only=True)
class ComparisonConfig:
    """What to compare, and on how much.

    Attributes:
        images: how many correctly classified images to attack.
        targets: how many wrong classes to send each to; a random choice if there are more.
        methods: names from `METHODS`.
    """

    images: int
    targets: int = 9
    methods: tuple[str, ...] = tuple(name for name in METHODS if not name.endswith("_literal"))

    def __post_init__(self) -> None:
        integer("attack.images", self.images, 1)
        integer("attack.targets", self.targets, 1)
        each(one_of, "attack.methods", self.methods, METHODS)


class AttackResults(NamedTuple):
    """One attack's results.

    Attributes:
        distances: a row per image and a column per target; infinite on failure.
        gradients: the mean number of backward passes.
        examples: the first image, as sent to its first few targets.
    """

    norm: str
    distances: Float[np.ndarray, "images targets"]
    gradients: float
    examples: Float[np.ndarray, " examples *image"]


class Comparison(NamedTuple):
    """The attacked images with their labels and targets, and each attack's results."""

    images: Shaped[np.ndarray, " images *image"]
    labels: Int[np.ndarray, " images"]
    targets: Int[np.ndarray, "images targets"]
    measured: Mapping[str, AttackResults]

    def rows(self, seed: int = 0) -> list[Row]:
        """The paper's table, with a row for each attack."""
        return [
            {"attack": name, "norm": one.norm, **summarise(one.distances, seed)}
            | {"failed_searches": np.isinf(one.distances).sum(), "gradients": one.gradients}
            for name, one in self.measured.items()
        ]


def compare(
    classifier: Classifier,
    images: np.ndarray,
    labels: np.ndarray,
    config: ComparisonConfig,
    seed: int = 0,
) -> Comparison:
    """Send a seeded sample of the images that `classifier` gets right to each wrong class."""
    key, random = jax.random.key(seed), np.random.default_rng(seed)
    logits = predict(classifier, images, key)
    # Every model gets the same order and targets, so that two comparisons are nearly paired.
    order = random.permutation(len(labels))
    order = order[logits.argmax(-1)[order] == labels[order]][: config.images]
    if not len(order):
        raise ValueError("The classifier gets no image right, so there is nothing to attack.")
    images, labels, classes = images[order], labels[order], logits.shape[1]
    shifts = random.permuted(np.tile(np.arange(1, classes), (len(order), 1)), axis=1)
    targets = np.sort((labels[:, None] + shifts[:, : config.targets]) % classes)

    measured, model = {}, classifier_key(classifier, images)
    with progress("comparing", len(config.methods), "attack") as bar:
        for name in config.methods:
            measure = partial(_measure, key, METHODS[name], classifier, images, targets)
            part = resumable(measure, {"model": model, "attack": name}, (key, images, targets))
            measured[name] = AttackResults(**part.arrays, **part.notes)
            bar.update()
    return Comparison(images, labels, targets, measured)


def summarise(distances: Float[np.ndarray, "images targets"], seed: int = 0) -> dict[str, float]:
    """The best, average and worst case of distances that have a row per image.

    >>> row = summarise(np.array([[1.0, 3.0], [2.0, np.inf]]))
    >>> [row[name] for name in ("best", "average", "worst", "worst_success", "median")]
    [1.5, 2.0, 3.0, 0.5, 2.5]
    """

    def pooled(totals: np.ndarray, counts: np.ndarray, axis: int) -> np.ndarray:
        return np.where(counts.any(axis), totals.sum(axis) / counts.sum(axis), np.inf)

    row: dict[str, float] = {}
    best, worst = distances.min(1, keepdims=True), distances.max(1, keepdims=True)
    for case, values in {"best": best, "average": distances, "worst": worst}.items():
        reached = np.isfinite(values)
        totals = np.where(reached, values, 0).sum(1, dtype=np.float64)
        means = with_interval(case, pooled, totals, reached.sum(1), seed=seed)
        row |= means if case == "average" else {case: means[case]}
        row[f"{case}_success"] = float(reached.mean())
    return row | {"median": float(norms.median(distances))}


def _measure(
    key: Key, method: Attack, classifier: Classifier, images: np.ndarray, targets: np.ndarray
) -> store.Stored:
    """The fields of `AttackResults`."""
    each_image = targets.shape[1]
    size = max(COMPARED_VALUES // (each_image * images[0].size), 1)
    distances, gradients = [], []
    for start in range(0, len(images), size):
        repeated = np.repeat(images[start : start + size], each_image, axis=0)
        goal = targeted(targets[start : start + size].ravel())
        outcome = attack(key, method, classifier, repeated, goal)
        found = outcome.distance
        if method.norm == L0.name:
            found = np.where(
                outcome.success, norms.changed_pixels(outcome.images, repeated), np.inf
            )
        if not start:
            examples = outcome.images[: min(each_image, EXAMPLE_TARGETS)].copy()
        distances.append(found)
        gradients.append(outcome.gradients)
    table = np.concatenate(distances).reshape(targets.shape)
    notes = {"norm": method.norm, "gradients": float(np.concatenate(gradients).mean())}
    return store.Stored({"distances": table, "examples": examples}, notes)
