"""How robust a classifier is: its accuracy at given ε, or each image's smallest distance."""

import warnings
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtilt import norms
from jaxtilt.attacks.methods.minimum_norm.constants import MOST_EFFORT
from jaxtilt.attacks.protocol import distance_setting
from jaxtilt.checks import integer, number, one_of
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.normalisation import InputWarning
from jaxtilt.classifiers.prediction import accuracy
from jaxtilt.core.images import to_uint8
from jaxtilt.core.intervals import with_interval
from jaxtilt.data import Split
from jaxtilt.evaluation import stages
from jaxtilt.evaluation.gradients import GradientWarning
from jaxtilt.experiments.common.settings import distinct, each
from jaxtilt.experiments.common.subject import SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures import evaluate as figures
from jaxtilt.experiments.figures.evaluate import Evaluated
from jaxtilt.norms import as_norm
from jaxtilt.report import Result, Row

_SAMPLE = 500  # How many images are attacked by default, if the model is trained here.
_GLOSSARY = {
    "norm": "For pixels in [0, 1]. L0 counts values, so a colour pixel can count three times.",
    "attack": "Each row includes the attacks above it. The last is the robust accuracy.",
    "accuracy": "The share of images that are classified correctly and that no attack fooled, with "
    "a 95% bootstrap interval.",
    "clean_accuracy": "On the attacked images.",
    "median": "The median of the smallest distances found. A misclassified image counts as 0, and "
    "a failed attack as infinite.",
    "success_rate": "The share of images for which a wrong class was found.",
    "passes": "Forward passes for one image, on average.",
    "gradients": "Backward passes for one image, on average.",
}


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """What to measure.

    Attributes:
        images: how many images to attack. By default all of them, or 500 if the model is trained
            here.
        norm: one norm or several.
        epsilon: radii in one norm, as numbers or fractions such as 8/255. Without any, the
            smallest distances are found.
        effort, eight_bit: see `jaxtilt.evaluate`.
    """

    images: int | None
    norm: tuple[str, ...]
    epsilon: tuple[float | str, ...] | None = None
    effort: int = 1
    eight_bit: bool = False

    def __post_init__(self) -> None:
        if self.images is not None:
            integer("attack.images", self.images, 1)
        integer("attack.effort", self.effort, 1, MOST_EFFORT)
        distinct("attack.norm", self.norm)
        for norm in self.norm:
            one_of("attack.norm", norm, norms.NORMS)
        if not self.radii:
            return
        each(number, "attack.epsilon", self.radii, 0)
        if len(self.norm) > 1:
            raise ValueError(
                "attack.epsilon is a radius in one norm: add attack.norm=linf, l2 or l0."
            )
        distance_setting("attack.epsilon", max(self.radii), *self.norm)

    @property
    def radii(self) -> list[float]:
        """`epsilon` as numbers."""
        try:
            return [float(Fraction(e) if isinstance(e, str) else e) for e in self.epsilon or ()]
        except (ValueError, ZeroDivisionError, OverflowError):
            raise ValueError(
                f"attack.epsilon takes numbers, or fractions such as 8/255; got {self.epsilon}."
            ) from None


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    attack: EvaluationConfig


def run(config: Config) -> Result:
    """Evaluate a model that is trained here, a checkpoint, or the user's own classifier."""
    dataset, settings = config.dataset(with_training=False), config.attack
    subject = config.subject(dataset)
    sample = dataset.limit(test=settings.images or (None if config.finished else _SAMPLE)).test
    clean = accuracy(subject.classifier, *sample, jax.random.key(config.seed))
    radii: list[float | None] = [*sorted(set(settings.radii))]
    # `dataset` has given the one warning, and the summary gives the other.
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        warnings.simplefilter("ignore", GradientWarning)
        measured = [
            _measure(subject.classifier, sample, clean, norm, epsilon, config)
            for norm in settings.norm
            for epsilon in radii or [None]
        ]
    last = [one.rows[-1] for one in measured]
    if settings.radii:
        found = (f"{r['accuracy']:.1%} at {m.label}" for r, m in zip(last, measured, strict=True))
        finding = f"The robust accuracy is {', '.join(found)}."
    else:
        found = (f"{r['median']:.3g} in {m.label}" for r, m in zip(last, measured, strict=True))
        finding = f"The median distance to a wrong class is {', '.join(found)}."
    attacked, given = len(sample.labels), len(dataset.test.labels)
    among = f" (out of {given}; see attack.images)" if attacked < given else ""
    return Result(
        title=f"The robustness of {subject.name}, on {dataset.name}",
        summary=f"Of {attacked} {config.data.measured_on}{among}, "
        f"{clean:.1%} are classified correctly. {finding}{_notes(measured)}" + config.advice(),
        threat_model="The attacker knows the weights and perturbs one image within [0, 1], "
        + ("keeping to 8-bit values" if settings.eight_bit else "with no rounding to 8 bits")
        + ", until any wrong class has the highest logit. Accuracies and distances are upper "
        "bounds: a stronger attack can only lower them.",
        rows=[row for one in measured for row in one.rows],
        labels=["norm", "epsilon", "attack"],
        metrics=["accuracy" if settings.radii else "median"],
        percent=["accuracy", "clean_accuracy", "success_rate"],
        glossary=_GLOSSARY,
        figures=[*figures.curves(measured), figures.examples(measured, sample, dataset.classes)],
        reused=reused([subject.model]),
        files={"adversarial.npz": partial(_save, measured, sample, settings.eight_bit)},
    )


def _measure(
    classifier: Classifier,
    sample: Split,
    clean_accuracy: float,
    norm: str,
    epsilon: float | None,
    config: Config,
) -> Evaluated:
    options: dict[str, Any] = {"effort": config.attack.effort, "eight_bit": config.attack.eight_bit}
    rows: list[Row] = []
    key, seed = jax.random.key(config.seed), config.seed
    for name, outcome in stages(key, classifier, *sample, norm, epsilon, **options):
        row: dict[str, Any] = {"norm": norm}
        clean = {"clean_accuracy": clean_accuracy}
        if epsilon is None:
            row |= clean | with_interval("median", norms.median, outcome.distance, seed=seed)
            row["success_rate"] = outcome.success.mean()
        else:
            row |= {"epsilon": epsilon, "attack": name} | clean
            row |= with_interval("accuracy", np.mean, ~outcome.success, seed=seed)
        rows.append(row | {"passes": outcome.steps.mean(), "gradients": outcome.gradients.mean()})
    if epsilon is None:
        return Evaluated(norm, as_norm(norm).label, norm, rows, outcome)
    return Evaluated(
        f"{norm}_{epsilon:g}", f"{as_norm(norm).label} {epsilon:.3g}", norm, rows, outcome
    )


def _notes(measured: list[Evaluated]) -> str:
    notes = dict.fromkeys(note for one in measured for note in one.outcome.notes)
    return "".join(f" {note}" for note in notes)


def _save(measured: list[Evaluated], sample: Split, eight_bit: bool, path: Path) -> None:
    arrays: dict[str, Any] = {"images": sample.images, "labels": sample.labels}
    for one in measured:
        images = to_uint8(one.outcome.images) if eight_bit else one.outcome.images
        arrays |= {f"{one.name}_images": images, f"{one.name}_distance": one.outcome.distance}
    with path.open("wb") as file:
        np.savez(file, **arrays)
