"""How robust a classifier is: its accuracy at given ε, or each image's smallest distance."""

import math
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtilt import norms
from jaxtilt.attacks.driver.queries import MOST_QUERIES
from jaxtilt.attacks.protocol import MOST_EFFORT, distance_setting
from jaxtilt.checks import integer, number, one_of
from jaxtilt.classifiers.access import ACCESS_NAMES, Access
from jaxtilt.classifiers.prediction import accuracy
from jaxtilt.classifiers.snapshots import snapshot
from jaxtilt.core.images import to_uint8
from jaxtilt.core.intervals import with_interval, with_share_intervals
from jaxtilt.data import Dataset
from jaxtilt.evaluation.gradients import GradientWarning
from jaxtilt.evaluation.query_plans import FEWEST_QUERIES
from jaxtilt.experiments.common.dataset import SharedData
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.model_keys import PROBES
from jaxtilt.experiments.common.picture_files import read_mask
from jaxtilt.experiments.common.settings import distinct, each, fraction
from jaxtilt.experiments.common.subject import Subject, SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures import evaluate as figures
from jaxtilt.experiments.figures.evaluate import Evaluated, Studied
from jaxtilt.experiments.measures.robustness import Evaluation, Robustness
from jaxtilt.norms import as_norm
from jaxtilt.report import Result, Row
from jaxtilt.report.rows import ALL

_SAMPLE = 500  # How many images are attacked by default, if the model is trained here.
# A costly model gets as many as can have this many passes in each norm, and no fewer than these.
_PASSES, _FEWEST = 50, 4
# The command classifies each image for the job's key, for the check of labels and for the report.
# It also tells the model apart from others twice, each time after asking for its classes.
_OWN_QUERIES, _OWN_PROBES = 3, 2 * (PROBES + 1)
_KEPT = ("success", "distance", "status", "steps", "gradients", "queries")
_GLOSSARY = {
    "norm": "For pixels in [0, 1]. L0 counts values, so a colour pixel can count three times.",
    "attack": f"Each row includes the attacks above it, and '{ALL}' is the robust accuracy. What "
    "a larger ε has already settled counts from the first row on, at no cost.",
    "accuracy": "The share of images that are classified correctly and that no attack fooled, with "
    "Wilson's 95% interval.",
    "clean_accuracy": "On the attacked images.",
    "median": "The median of the smallest distances found. A misclassified image counts as 0, and "
    "a failed attack as infinite.",
    "success_rate": "The share of images for which a wrong class was found.",
    "failed_searches": "The number of images for which none was found.",
    "passes": "Forward passes for one image, on average.",
    "gradients": "Backward passes for one image, on average.",
    "queries": "The images that the attacks sent to the model for one image, on average.",
}
_KNOWS = {
    Access.GRADIENTS: "knows the weights",
    Access.SCORES: "sees only the model's scores",
    Access.LABELS: "sees only the model's labels",
}

Arrays = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """What to measure.

    Attributes:
        images: how many images to attack. By default all of them, or 500 if the model is trained
            here, and fewer for a model as costly as ImageNet's.
        norm: one norm or several.
        epsilon: radii in one norm, as numbers or fractions such as 8/255. Without any, the
            smallest distances are found.
        effort, eight_bit, access: see `jaxtilt.evaluate`.
        queries: the most for one image, in each norm and at each ε.
        mask: a picture that is white where the images may change and black elsewhere, or an .npy
            file of any mask that `jaxtilt.evaluate` takes.
        save_images: whether to write the attacked images to adversarial.npz.
    """

    images: int | None
    norm: tuple[str, ...]
    epsilon: tuple[float | str, ...] | None = None
    effort: int = 1
    eight_bit: bool = False
    access: str | None = None
    queries: int | None = None
    mask: str | None = None
    save_images: bool = True

    def __post_init__(self) -> None:
        if self.images is not None:
            integer("attack.images", self.images, 1)
        integer("attack.effort", self.effort, 1, MOST_EFFORT)
        if self.access is not None:
            one_of("attack.access", self.access, ACCESS_NAMES)
        if self.queries is not None:
            integer("attack.queries", self.queries, FEWEST_QUERIES, MOST_QUERIES)
        distinct("attack.norm", self.norm)
        for norm in self.norm:
            one_of("attack.norm", norm, norms.NORMS)
        if not self.radii:
            return
        each(number, "attack.epsilon", self.radii, 0)
        if len(self.norm) > 1:
            raise ValueError(
                "attack.epsilon is a radius in one norm: add attack.norm=linf, l2, l1 or l0."
            )
        distance_setting("attack.epsilon", max(self.radii), *self.norm)

    @property
    def radii(self) -> list[float]:
        """`epsilon` as numbers."""
        return [fraction("attack.epsilon", value) for value in self.epsilon or ()]


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """Here `checkpoint` may also be a list."""

    checkpoint: tuple[str, ...] | str | None = None  # type: ignore[assignment]
    attack: EvaluationConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.checkpoint, tuple):
            distinct("checkpoint", self.checkpoint)

    @property
    def checked_images(self) -> int:
        if self.attack.queries is None or self.attack.images is None:
            return super().checked_images
        return min(super().checked_images, self.attack.images)

    def each(self) -> list["Config"]:
        """The settings of each model. They share `data`, which is read once."""
        if not isinstance(self.checkpoint, tuple):
            return [self]
        data = SharedData(**asdict(self.data))
        return [replace(self, checkpoint=checkpoint, data=data) for checkpoint in self.checkpoint]

    def fingerprint(self) -> str | None:
        if not isinstance(self.checkpoint, tuple):
            return super().fingerprint()
        return " ".join(str(config.fingerprint()) for config in self.each())


def run(config: Config) -> Result:
    """Evaluate a model that is trained here, some checkpoints, or the user's own classifier."""
    settings, configs = config.attack, config.each()
    mask = None if settings.mask is None else read_mask("attack.mask", settings.mask)
    # Every model is opened and checked against the data before the first is attacked.
    datasets = [one.dataset(with_training=False) for one in configs]
    subjects = [one.subject(dataset) for one, dataset in zip(configs, datasets, strict=True)]
    pairs = list(zip(subjects, datasets, strict=True))
    count = settings.images or min(_usual_count(*pair, config) for pair in pairs)
    studies = [
        _study(subject, dataset.limit(test=count), mask, config) for subject, dataset in pairs
    ]

    several = len(studies) > 1
    rows = [
        {**({"model": study.name} if several else {}), **row}
        for study in studies
        for one in study.measured
        for row in one.rows
    ]
    attacked, given = len(studies[0].sample.labels), len(datasets[0].test.labels)
    among = f" (out of {given}; see attack.images)" if attacked < given else ""
    findings = [
        (f"{study.name}: " if several else "")
        + f"Of {attacked} {config.data.measured_on}{among}, {_finding(study)}"
        + _wider_accuracy(*pair, attacked, config)
        + one.advice()
        for study, pair, one in zip(studies, pairs, configs, strict=True)
    ]
    name = f"{len(studies)} models" if several else studies[0].name
    save = partial(_save, studies, settings.eight_bit)
    return Result(
        title=f"The robustness of {name}, on {datasets[0].name}",
        summary=" ".join(findings),
        threat_model=_threat_model(*pairs[0], settings),
        rows=with_share_intervals(rows, clean_accuracy=attacked, accuracy=attacked),
        labels=["model", "norm", "epsilon", "attack"],
        metrics=["accuracy" if settings.radii else "median"],
        percent=["accuracy", "clean_accuracy", "success_rate"],
        glossary=_GLOSSARY,
        figures=[*figures.curves(studies), *figures.examples(studies)],
        per_image=_by_model(studies, _per_image),
        reused=reused(subject.model for subject in subjects),
        files={"adversarial.npz": save} if settings.save_images else {},
    )


def _threat_model(subject: Subject, dataset: Dataset, settings: EvaluationConfig) -> str:
    shape, key = dataset.test.images.shape[1:], jax.random.key(0)
    if settings.access is None:
        access = snapshot(subject.classifier, shape, key, derivatives=False).access
    else:
        access = Access[settings.access.upper()]
    return (
        f"The attacker {_KNOWS[access]}"
        + ("" if settings.queries is None else f", has {settings.queries:,} queries,")
        + " and perturbs one image within [0, 1], "
        + ("" if settings.mask is None else f"only inside the mask {settings.mask}, ")
        + ("keeping to 8-bit values" if settings.eight_bit else "with no rounding to 8 bits")
        + ", until any wrong class has the highest logit. Accuracies and distances are upper "
        "bounds: a stronger attack can only lower them."
    )


def _usual_count(subject: Subject, dataset: Dataset, config: Config) -> int:
    usual = len(dataset.test.labels) if config.finished else _SAMPLE
    effort = Effort.of(subject.classifier, dataset.test.images.shape[1:])
    return effort.images(usual, passes=_PASSES * len(config.attack.norm), fewest=_FEWEST)


def _wider_accuracy(subject: Subject, dataset: Dataset, attacked: int, config: Config) -> str:
    """The few images that a costly model is attacked on say little about its accuracy."""
    effort = Effort.of(subject.classifier, dataset.test.images.shape[1:])
    wider = effort.limited(dataset, config.data.max_test).test
    if not effort.costly or config.attack.images or len(wider.labels) <= attacked:
        return ""
    share = accuracy(subject.classifier, *wider, jax.random.key(config.seed))
    return f" On {len(wider.labels)} images, with no attack, the accuracy is {share:.1%}."


def _study(subject: Subject, dataset: Dataset, mask: np.ndarray | None, config: Config) -> Studied:
    settings, seed = config.attack, config.seed
    sample = dataset.test
    options = {name: getattr(settings, name) for name in ("effort", "eight_bit", "access")}
    options["queries"] = _queries_for_attacks(subject, sample.images, settings.queries)
    evaluation = Evaluation(jax.random.key(seed), subject.classifier, sample, mask, **options)
    clean = {"clean_accuracy": (evaluation.predictions == sample.labels).mean()}
    measured = []
    # The summary gives this warning.
    with warnings.catch_warnings(action="ignore", category=GradientWarning):
        for norm in settings.norm:
            if settings.radii:
                for epsilon, found in evaluation.within(norm, settings.radii).items():
                    measured.append(_accuracies(found, norm, epsilon, clean))
            else:
                measured.append(_distances(evaluation.smallest(norm), norm, clean, seed))
    return Studied(subject.name, sample, dataset.classes, evaluation.predictions, measured)


def _queries_for_attacks(subject: Subject, images: np.ndarray, cap: int | None) -> int | None:
    """The cap, less what the command itself asks of a model outside JAX."""
    key = jax.random.key(0)
    if cap is None or not snapshot(subject.classifier, images.shape[1:], key).calls_back:
        return cap
    own = _OWN_QUERIES + math.ceil(_OWN_PROBES / len(images))
    if cap - own < FEWEST_QUERIES:
        raise ValueError(f"attack.queries must be at least {own + FEWEST_QUERIES} for this model.")
    return cap - own


def _distances(found: Robustness, norm: str, clean: Row, seed: int) -> Evaluated:
    outcome = found.outcome
    row = {
        "norm": norm,
        **clean,
        **with_interval("median", norms.median, outcome.distance, seed=seed),
        "success_rate": outcome.success.mean(),
        "failed_searches": int((~outcome.success).sum()),
        "passes": outcome.steps.mean(),
        "gradients": outcome.gradients.mean(),
        "queries": outcome.queries.mean(),
    }
    return Evaluated(norm, as_norm(norm).label, norm, [row], outcome)


def _accuracies(found: Robustness, norm: str, epsilon: float, clean: Row) -> Evaluated:
    # Which attacks run depends on the seed, and the last row must line up in a sweep.
    tallies = {**found.tallies, ALL: [*found.tallies.values()][-1]}
    rows: list[Row] = [
        {
            "norm": norm,
            "epsilon": epsilon,
            "attack": attack,
            **clean,
            "accuracy": np.mean(tally.fooled == 0),
            "passes": tally.steps.mean(),
            "gradients": tally.gradients.mean(),
            "queries": tally.queries.mean(),
        }
        for attack, tally in tallies.items()
    ]
    label = f"{as_norm(norm).label} {epsilon:.3g}"
    return Evaluated(f"{norm}_{epsilon:g}", label, norm, rows, found.outcome)


def _finding(study: Studied) -> str:
    last = {one.label: one.rows[-1] for one in study.measured}
    first = study.measured[0].rows[0]
    if "epsilon" in first:
        found = ", ".join(f"{row['accuracy']:.1%} at {label}" for label, row in last.items())
        finding = f"The robust accuracy is {found}."
    else:
        found = ", ".join(f"{row['median']:.3g} in {label}" for label, row in last.items())
        finding = f"The median distance to a wrong class is {found}."
    notes = dict.fromkeys(note for one in study.measured for note in one.outcome.notes)
    return " ".join([f"{first['clean_accuracy']:.1%} are classified correctly.", finding, *notes])


def _by_model(studies: list[Studied], arrays: Callable[[Studied], Arrays]) -> Arrays:
    """With several models, each one's names start with its place in the list."""
    if len(studies) == 1:
        return arrays(studies[0])
    return {
        f"{place}_{name}": array
        for place, study in enumerate(studies)
        for name, array in arrays(study).items()
    }


def _per_image(study: Studied) -> Arrays:
    arrays = {"labels": study.sample.labels, "predictions": study.predictions}
    for one in study.measured:
        arrays |= {f"{one.name}_{field}": getattr(one.outcome, field) for field in _KEPT}
        arrays[f"{one.name}_predictions"] = one.outcome.logits.argmax(-1)
    return arrays


def _save(studies: list[Studied], eight_bit: bool, path: Path) -> None:
    def pictures(study: Studied) -> Arrays:
        arrays: Arrays = {"images": study.sample.images, "labels": study.sample.labels}
        for one in study.measured:
            images = to_uint8(one.outcome.images) if eight_bit else one.outcome.images
            arrays |= {f"{one.name}_images": images, f"{one.name}_distance": one.outcome.distance}
        return arrays

    with path.open("wb") as file:
        np.savez(file, **_by_model(studies, pictures))
