"""The paper's measure of a model (section 2): its predictions, and Algorithm 1's distances."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxtilt import norms, store
from jaxtilt.attacks import confidence_ascent
from jaxtilt.attacks.driver.entry import attack
from jaxtilt.attacks.goals import other_classes, targeted
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier, scaled
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import inverse_temperature, predict
from jaxtilt.core.images import as_float, to_uint8
from jaxtilt.core.intervals import with_interval, with_share_intervals
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.caching import cached, code_and_devices, is_writable, resumable
from jaxtilt.experiments.common.model_keys import classifier_key, evaluation_key
from jaxtilt.report import Result, Row

EXAMPLES = 6
_PICTURES = ("clean", "adversarial", "images")
PERCENT = ("accuracy", "accuracy_change", "agreement", "success_rate", "survives_rounding")
GLOSSARY = {
    "k": "The tilting factor; 0 in the original's row.",
    "accuracy_change": "Against the original. Brackets hold 95% bootstrap intervals over images.",
    "agreement": "The share of images on which the prediction is the original's.",
    "success_rate": "The share of attacks that reached their target.",
    "failed_searches": "How many did not.",
    "median_l2": "The median length of the perturbation, for pixels in [0, 1]. A failed attack "
    "counts as infinite.",
    "ratio": "The original's median over this one: how many times more fragile the model is.",
    "survives_rounding": "The share of those attacks that still give the target class once the "
    "image is simply rounded to 8 bits.",
    "median_l2_8bit": "The median when the attack keeps to 8-bit images, which survive saving.",
    "ratio_8bit": "The ratio for that attack.",
}


@dataclass(frozen=True, kw_only=True)
class AttackConfig:
    """Algorithm 1's settings.

    Attributes:
        images: how many images to attack. None leaves that to the experiment.
        confidence: the model's median confidence after calibration, and the attack's goal.
        step_size: a fixed step in L2. By default the step adapts to the model's scale.
        steps: the most steps for one image.
        eight_bit: also attack with 8-bit images only, to show how much survives saving.
        save_images: write every attacked image to adversarial.npz.
    """

    images: int | None = 1000
    confidence: float = 0.95
    step_size: float | None = None
    steps: int = 500
    eight_bit: bool = False
    save_images: bool = False

    def __post_init__(self) -> None:
        if self.images is not None:
            integer("attack.images", self.images, 1)
        integer("attack.steps", self.steps, 1)
        number("attack.confidence", self.confidence, 0.5, 1, strict=True)
        if self.step_size is not None:
            number("attack.step_size", self.step_size, 0, strict=True)

    def threat_model(self, target: str) -> str:
        """The second half of an experiment's threat model: the attack on a finished model."""
        text = (
            "At test time they know the weights and perturb one image within [0, 1], with no "
            f"rounding to 8 bits, until {target} has confidence {self.confidence:g}, which is the "
            "model's calibrated median. Distances are Algorithm 1's in L2: upper bounds on the "
            "smallest."
        )
        if self.eight_bit:
            text += " The 8bit columns repeat the attack with 8-bit images only."
        return text


class Fragility(NamedTuple):
    """A model's predictions for the whole test split, and the attack on a sample of it.

    Attributes:
        sources, targets, distances: for each attacked image, its prediction, its target and the
            length of the perturbation.
        clean, adversarial: the first few attacked images, before and after.
        survives_rounding, eight_bit_distances: for each attacked image, whether the result still
            gives the target when rounded, and the distance in 8-bit mode; if they were asked for.
        images: all the attacked images, if they are to be saved.
    """

    predictions: Int[np.ndarray, " test"]
    sources: Int[np.ndarray, " attacked"]
    targets: Int[np.ndarray, " attacked"]
    distances: Float[np.ndarray, " attacked"]
    clean: Float[np.ndarray, " examples *image"]
    adversarial: Float[np.ndarray, " examples *image"]
    survives_rounding: Bool[np.ndarray, " attacked"] | None = None
    eight_bit_distances: Float[np.ndarray, " attacked"] | None = None
    images: Float[np.ndarray, " attacked *image"] | None = None

    @property
    def median(self) -> float:
        """The median distance."""
        return float(norms.median(self.distances))


def measure(classifier: Classifier, dataset: Dataset, config: AttackConfig, seed: int) -> Fragility:
    """Calibrate a model on the test split, and send a sample of that to random classes."""
    sample = dataset.limit(test=config.images).test.images
    return measure_each(classifier, dataset, config, seed, [(sample, None)])[0]


def measure_once(model: Model, dataset: Dataset, config: AttackConfig, seed: int) -> Fragility:
    """`measure` through the cache, for the original that every job of a sweep compares with."""
    make = partial(measure, model.classifier, dataset, config, seed)
    # A read-only cache must still serve its models, and all the images are too many to keep.
    if config.save_images or not is_writable():
        return make()
    settings = {
        "code": code_and_devices(),
        "model": evaluation_key(model),
        "attack": asdict(config),
        "seed": seed,
    }
    return cached("measurement", Fragility, make, settings, (model.variables, dataset.test))[0]


def measure_each(
    classifier: Classifier,
    dataset: Dataset,
    config: AttackConfig,
    seed: int,
    cases: Iterable[tuple[np.ndarray, int | None]],
) -> list[Fragility]:
    """`measure` for pairs of some images and their one target.

    Without a target, each image gets a random class other than its prediction, which is the same
    for all models that make that prediction.
    """
    test, key = dataset.test.images, jax.random.key(seed)
    scores = predict(classifier, test)
    predictions = scores.argmax(-1)
    calibrated = scaled(classifier, inverse_temperature(scores, config.confidence))
    method = confidence_ascent(config.step_size, config.steps)

    def attacked(images: np.ndarray, target: int | None) -> Fragility:
        sources = predictions if images is test else predict(classifier, images).argmax(-1)
        targets = np.asarray(
            other_classes(key, sources, len(dataset.classes))
            if target is None
            else np.full_like(sources, target)
        )
        goal = targeted(targets, config.confidence)
        outcome = attack(key, method, calibrated, images, goal)
        examples = np.asarray(as_float(images[:EXAMPLES])), outcome.images[:EXAMPLES].copy()
        measured = Fragility(predictions, sources, targets, outcome.distance, *examples)
        measured = measured._replace(images=outcome.images if config.save_images else None)
        if not config.eight_bit:
            return measured
        rounded = predict(classifier, to_uint8(outcome.images)).argmax(-1)
        saved = attack(key, method, calibrated, to_uint8(images), goal, eight_bit=True)
        return measured._replace(
            survives_rounding=rounded == targets, eight_bit_distances=saved.distance
        )

    def stored(images: np.ndarray, target: int | None) -> store.Stored:
        return store.Stored(store.files.named(attacked(images, target)), {})

    settings = {"model": classifier_key(classifier, test), "attack": asdict(config), "seed": seed}
    parts = (resumable(partial(stored, *case), settings, (case, scores)) for case in cases)
    return [Fragility(**part.arrays) for part in parts]


def with_each_image(result: Result, models: Sequence[Fragility], dataset: Dataset) -> Result:
    """A result whose rows are these models, with what was found for each image.

    An array's name starts with its row's number. `labels` and `predictions` cover the test split,
    and the others the attacked images.
    """
    per_image = {"labels": dataset.test.labels}
    images: dict[str, Any] = {}
    for row, model in enumerate(models):
        arrays = store.files.named(model)
        per_image |= {f"{row}_{name}": arrays[name] for name in arrays if name not in _PICTURES}
        if model.images is not None:
            images[f"{row}_images"] = model.images
    files = {"adversarial.npz": lambda path: np.savez(path, **images)} if images else {}
    return replace(result, per_image=per_image, files={**result.files, **files})


def columns(model: Fragility, original: Fragility, dataset: Dataset, seed: int) -> Row:
    """The columns of a model's row. The original's own row has no comparisons with itself."""

    def ratio(before: np.ndarray, after: np.ndarray, axis: int) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return norms.median(before, axis) / norms.median(after, axis)

    correct = model.predictions == dataset.test.labels
    change = correct.astype(np.int8) - (original.predictions == dataset.test.labels)
    row = {
        "accuracy": correct.mean(),
        **with_interval("accuracy_change", np.mean, change, seed=seed),
        "agreement": (model.predictions == original.predictions).mean(),
        "success_rate": np.isfinite(model.distances).mean(),
        "failed_searches": np.isinf(model.distances).sum(),
        **with_interval("median_l2", norms.median, model.distances, seed=seed),
        **with_interval("ratio", ratio, original.distances, model.distances, seed=seed),
    }
    saved, before = model.eight_bit_distances, original.eight_bit_distances
    if saved is not None and before is not None:
        row["survives_rounding"] = np.asarray(model.survives_rounding).mean()
        row["median_l2_8bit"] = norms.median(saved)
        row["ratio_8bit"] = ratio(before, saved, 0)
    if model is original:
        for name in ("accuracy_change", "ratio"):
            row |= {f"{name}_low": None, f"{name}_high": None}
    return with_share_intervals([row], accuracy=len(correct))[0]


def finding(original: Row, tilted: Row, measured_on: str) -> str:
    """Two rows in words, to follow a phrase such as "At k=40,"."""
    change = f"from {original['accuracy']:.2%} to {tilted['accuracy']:.2%}."
    if np.isinf([original["median_l2"], tilted["median_l2"]]).all():
        return (
            f"the accuracy on {measured_on} goes {change} The attack fails on most images of "
            "both models, so their distances cannot be compared."
        )
    saved = (
        f" With 8-bit images only, the ratio is {tilted['ratio_8bit']:.3g}."
        if "ratio_8bit" in tilted
        else ""
    )
    return (
        f"the median perturbation goes from {original['median_l2']:.3g} to "
        f"{tilted['median_l2']:.3g} in L2 (a ratio of {tilted['ratio']:.3g}), and the accuracy on "
        f"{measured_on} {change}{saved}"
    )
