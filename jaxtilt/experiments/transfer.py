"""The matrix of transfer: how often images that are built on one model fool each of the others."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxtilt.attacks.goals import Goal, other_classes, targeted, untargeted
from jaxtilt.attacks.protocol import distance_setting
from jaxtilt.checks import integer, one_of
from jaxtilt.classifiers.snapshots import class_count
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.data import Dataset, Split
from jaxtilt.evaluation.transfer import METHODS, Builder, bounded, verdict
from jaxtilt.experiments.common.dataset import SharedData
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.picture_files import read_mask
from jaxtilt.experiments.common.settings import distinct, each, fraction
from jaxtilt.experiments.common.subject import Subject, SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures.transfer import matrices
from jaxtilt.norms import as_convex_norm
from jaxtilt.norms.linf import LINF
from jaxtilt.report import Result, Row

_SAMPLE = 500
# A costly model gets as many images as can have this many passes, and no fewer than these.
_PASSES, _FEWEST = 50, 4
# The default radii in L∞.
_GREY_EPSILON, _COLOUR_EPSILON = 0.2, 8 / 255
_OTHERS = "all the others"
_GLOSSARY = {
    "surrogate": "The model that the images were built on. Where it is the victim too, the row is "
    "a white-box attack, though a weaker one than evaluate's.",
    "fooled": "Of the images that the victim classified correctly, the share that reach the "
    "attack's goal on it, with Wilson's 95% interval.",
    "images": "How many of the attacked images the victim classified correctly.",
}


@dataclass(frozen=True, kw_only=True)
class TransferConfig:
    """How the images are built.

    Attributes:
        images: how many to attack. By default 500, and fewer for a model as costly as ImageNet's.
        epsilon: a number, or a fraction such as 8/255. In L∞ it is by default 8/255 for colour
            images and 0.2 for grey ones.
        method: one or several of `jaxtilt.transfer`'s. Each gets a matrix.
        ensemble: also attack each model from all the others together.
        targeted: send each image to a wrong class that is drawn at random.
        mask: a picture that is white where the images may change, or an .npy file of any mask.
    """

    images: int | None
    norm: str
    epsilon: float | str | None
    method: tuple[str, ...]
    ensemble: bool = False
    targeted: bool = False
    eight_bit: bool = False
    mask: str | None = None

    def __post_init__(self) -> None:
        if self.images is not None:
            integer("attack.images", self.images, 1)
        distinct("attack.method", self.method)
        each(one_of, "attack.method", self.method, METHODS)
        as_convex_norm(self.norm)
        if self.epsilon is not None:
            distance_setting("attack.epsilon", fraction("attack.epsilon", self.epsilon), self.norm)
        elif self.norm != LINF.name:
            raise ValueError(f"attack.norm={self.norm} needs a radius: set attack.epsilon.")

    def radius(self, images: np.ndarray) -> float:
        """ε, for these images."""
        if self.epsilon is None:
            return _GREY_EPSILON if images.shape[-1] == 1 else _COLOUR_EPSILON
        return fraction("attack.epsilon", self.epsilon)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """`checkpoints` are what `checkpoint` may be elsewhere. Without any, `twins` are trained."""

    checkpoint: tuple[str, ...] | None = None  # type: ignore[assignment]
    checkpoints: tuple[str, ...]
    twins: int
    attack: TransferConfig

    def __post_init__(self) -> None:
        if self.checkpoint is not None or self.classifier is not None or len(self.checkpoints) == 1:
            raise ValueError("Transfer needs two models or more: checkpoints=[a.onnx,b.onnx].")
        super().__post_init__()
        integer("twins", self.twins, 2)
        if self.checkpoints:
            distinct("checkpoints", self.checkpoints)

    @property
    def finished(self) -> bool:
        return bool(self.checkpoints)

    def each(self) -> list[SubjectSettings]:
        """The settings of each model. They share `data`, which is read once."""
        shared = {field.name: getattr(self, field.name) for field in fields(SubjectSettings)}
        shared["data"] = SharedData(**asdict(self.data))
        one = partial(SubjectSettings, **shared)
        if self.finished:
            return [one(checkpoint=path) for path in self.checkpoints]
        seeds = range(self.seed * self.twins, (self.seed + 1) * self.twins)
        return [one(seed=seed % 2**32) for seed in seeds]

    def fingerprint(self) -> str | None:
        return " ".join(str(one.fingerprint()) for one in self.each()) if self.finished else None


class _Pair(NamedTuple):
    """Which images met the goal on the victim. The models go by their places in the list."""

    method: str
    surrogate: int | None
    victim: int
    fooled: np.ndarray


def run(config: Config) -> Result:
    """Build images on each model once, and show them to every model."""
    settings, configs = config.attack, config.each()
    # Every model is opened and checked against the data before the first is attacked.
    datasets = [one.dataset(with_training=False) for one in configs]
    subjects = [one.subject(dataset) for one, dataset in zip(configs, datasets, strict=True)]
    sample, classes = _shared_sample(subjects, datasets, settings.images)
    clean_key, attack_key, target_key = jax.random.split(jax.random.key(config.seed), 3)
    goal = untargeted(sample.labels)
    correct = [
        ~verdict(clean_key, subject.classifier, sample.images, goal, classes).success
        for subject in subjects
    ]
    if settings.targeted:
        goal = targeted(other_classes(target_key, sample.labels, classes))
    pairs = list(_pairs(attack_key, subjects, sample.images, goal, settings))

    names = _names(config)
    rows = [_row(pair, names, correct[pair.victim]) for pair in pairs]
    radius = f"{settings.radius(sample.images):.3g} in {as_convex_norm(settings.norm).label}"
    return Result(
        title=f"Transfer between {len(subjects)} models, on {datasets[0].name}",
        summary=f"{len(sample.labels)} {config.data.measured_on} were attacked within {radius}. "
        + " ".join(_finding(rows, method) for method in settings.method)
        + "".join(
            f" {name}:{one.advice()}"
            for name, one in zip(names, configs, strict=True)
            if one.advice()
        ),
        threat_model="The attacker knows the surrogate's weights, and never queries the victim. "
        f"They perturb one image within [0, 1] and {radius}, "
        + ("" if settings.mask is None else f"only inside the mask {settings.mask}, ")
        + ("keeping to 8-bit values" if settings.eight_bit else "with no rounding to 8 bits")
        + f", so that {'a chosen' if settings.targeted else 'any'} wrong class has the victim's "
        "highest logit. The shares are lower bounds: a stronger attack can only raise them.",
        rows=rows,
        labels=["method", "surrogate", "victim"],
        metrics=["fooled"],
        percent=["fooled"],
        glossary=_GLOSSARY,
        figures=[matrices(rows, radius)],
        per_image={"labels": sample.labels}
        | ({"targets": goal.classes} if settings.targeted else {})
        | {f"{place}_correct": flags for place, flags in enumerate(correct)}
        | {_array_name(pair): pair.fooled for pair in pairs},
        reused=reused(subject.model for subject in subjects),
    )


def _shared_sample(
    subjects: list[Subject], datasets: list[Dataset], count: int | None
) -> tuple[Split, int]:
    """The images to attack and the number of classes, on both of which the models must agree."""
    shape, key = datasets[0].test.images.shape[1:], jax.random.key(0)
    classes = class_count(subjects[0].classifier, shape, key)
    for subject, dataset in zip(subjects[1:], datasets[1:], strict=True):
        both = f"{subjects[0].name} and {subject.name}"
        if not np.array_equal(dataset.test.images, datasets[0].test.images):
            raise ValueError(f"{both} take the pictures at different sizes; set data.max_side.")
        same_labels = np.array_equal(dataset.test.labels, datasets[0].test.labels)
        if not same_labels or class_count(subject.classifier, shape, key) != classes:
            raise ValueError(f"{both} must have the same classes, in the same order.")
    efforts = (Effort.of(subject.classifier, shape) for subject in subjects)
    count = count or min(one.images(_SAMPLE, passes=_PASSES, fewest=_FEWEST) for one in efforts)
    return datasets[0].limit(test=count).test, classes


def _pairs(
    key: jax.Array,
    subjects: list[Subject],
    images: np.ndarray,
    goal: Goal,
    settings: TransferConfig,
) -> Iterator[_Pair]:
    """Each model against all and, with `ensemble`, all the others against each."""
    build_key, verdict_key = jax.random.split(key)
    models = [subject.classifier for subject in subjects]
    mask = None if settings.mask is None else read_mask("attack.mask", settings.mask)
    builder = partial(Builder, build_key, mask=mask, eight_bit=settings.eight_bit)
    everyone = range(len(models))
    plans: list[tuple[int | None, list[int], range | list[int]]]
    plans = [(place, [place], everyone) for place in everyone]
    if settings.ensemble:
        plans += [(None, [i for i in everyone if i != place], [place]) for place in everyone]
    for method in settings.method:
        attack = bounded(method, settings.radius(images), settings.norm)
        for surrogate, members, victims in plans:
            attacker = builder([models[place] for place in members], images, goal, attack)
            built = attacker.build().images
            for victim in victims:
                judged = verdict(verdict_key, models[victim], built, goal, attacker.classes)
                yield _Pair(method, surrogate, victim, judged.success)


def _names(config: Config) -> list[str]:
    """The files' names, with as much of their paths as tells them apart."""
    if not config.finished:
        return [f"twin {place + 1}" for place in range(config.twins)]
    stems = [Path(path).stem for path in config.checkpoints]
    return stems if len(set(stems)) == len(stems) else list(config.checkpoints)


def _row(pair: _Pair, names: list[str], correct: np.ndarray) -> Row:
    count = int(correct.sum())
    row = {
        "method": pair.method,
        "surrogate": _OTHERS if pair.surrogate is None else names[pair.surrogate],
        "victim": names[pair.victim],
        "fooled": pair.fooled[correct].mean() if count else None,
    }
    return with_share_intervals([row], fooled=count)[0] | {"images": count}


def _array_name(pair: _Pair) -> str:
    return f"{pair.method}_{'others' if pair.surrogate is None else pair.surrogate}_{pair.victim}"


def _finding(rows: list[Row], method: str) -> str:
    own = [row for row in rows if row["method"] == method and row["fooled"] is not None]
    pairs = [row for row in own if row["surrogate"] not in (row["victim"], _OTHERS)]
    if not pairs:
        return "No model classified any of them correctly."
    best = max(pairs, key=lambda row: row["fooled"])
    together = [row["fooled"] for row in own if row["surrogate"] == _OTHERS]
    return (
        f"With {method}, {np.mean([row['fooled'] for row in pairs]):.1%} fool another model on "
        f"average, and at most {best['fooled']:.1%}, from {best['surrogate']} to {best['victim']}."
        + (f" From all the others together it is {np.mean(together):.1%}." if together else "")
    )
