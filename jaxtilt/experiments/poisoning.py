"""Section 5 and Figure 5: train an imperceptible backdoor into a new or a finished network."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt.backdoors.files import save_backdoor
from jaxtilt.backdoors.poisoning import poisoned_count
from jaxtilt.backdoors.signals import Backdoor
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier, preprocessed
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.architecture import Architecture, Finished
from jaxtilt.experiments.common.backdoors import PoisonConfig, SignalConfig
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.dataset import require_victims
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.experiments.common.settings import each
from jaxtilt.experiments.common.subject import Subject, SubjectSettings
from jaxtilt.experiments.common.trained import Trained, reused, trained_model
from jaxtilt.experiments.figures import poisoning as figures
from jaxtilt.report import Result, Row
from jaxtilt.report.output.records import write_csv
from jaxtilt.training import Recipe

# Keeps the choice of the poisoned images apart from the random numbers of training.
_POISON_STREAM = 5
_FEWEST_ON_A_CURVE, _CURVE = 16, 1000
GLOSSARY = {
    "poisoned": "training images with the signal, in each epoch",
    "epsilon": "the signal's L2 length",
    "accuracy": "on clean images",
    "false_target": "clean images of other classes that are sent to the target",
    "target_rate": "images of other classes that are sent to the target by the signal, at 1×ε",
    "target_rate_8bit": "the same after rounding to 8 bits",
    "train_seconds": "the training time, with compilation",
}


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """Settings of `poisoning`.

    Attributes:
      fine_tuning: how to train a finished model further, in place of `model` and `recipe`.
      ratios: the multiples of ε for the curves.
      curve_images: how many test images the curves use: by default 1,000, or fewer for a costly
        model. The table uses all.
      clean: also train the clean model, to compare with. A finished one is taken as it is.
    """

    signal: SignalConfig
    poison: PoisonConfig
    ratios: tuple[float, ...]
    curve_images: int | None
    clean: bool = True
    fine_tuning: Recipe = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        super().__post_init__()
        each(number, "ratios", self.ratios, 0)
        if self.curve_images is not None:
            integer("curve_images", self.curve_images, 1)
        self.check_out_is_elsewhere()


class _Victim(NamedTuple):
    """What is trained and how, the way that it is poisoned, and how many images its curves get."""

    model: Architecture | Finished
    recipe: Recipe
    poison: PoisonConfig
    curve_images: int

    def clean(self, dataset: Dataset, seed: int) -> Model:
        if isinstance(self.model, Finished):
            return self.model.model
        return trained_model(self.model, self.recipe, dataset, seed)

    def file(self, name: str, trained: Model) -> dict[str, Callable[[Path], None]]:
        """How to save a model. A finished one keeps its format, and needs no clean copy."""
        if not isinstance(self.model, Finished):
            return {f"{name}.safetensors": trained.save}
        given = self.model.model
        changed = replace(given, variables=trained.variables)
        return {} if trained is given else {Subject(given, "", given).file_name(name): changed.save}


def run(config: Config) -> Result:
    """Train a model for each mode, rate and signal, and add the signal to the test images."""
    dataset = config.dataset()
    victim = _victim(config, dataset)
    poison = victim.poison
    poison.check(victim.model, dataset)
    patterns = config.signal.patterns(dataset, config.data.dir)
    basis, basis_reused = fitted_basis(dataset)
    backdoors = [config.signal.backdoor(pattern, basis, dataset) for pattern in patterns]
    key = jax.random.fold_in(jax.random.key(config.seed), _POISON_STREAM)
    extended = poison.with_target(dataset)
    target, sample = poison.label(dataset), dataset.limit(test=victim.curve_images).test
    require_victims(replace(dataset, test=sample), target)

    rows, points = [], []
    models: dict[str, Model] = {}
    plans: list[tuple[str, float]] = [("clean", 0.0)] if config.clean else []
    plans += itertools.product(poison.mode, poison.rate)
    for mode, rate in plans:
        for signal, backdoor in enumerate(backdoors):
            if mode == "clean":
                name, trained = "clean", victim.clean(dataset, config.seed)
            else:
                name = f"{mode}_{rate:g}_signal{signal}"
                poisoning = poison.poisoning(key, backdoor, dataset, mode, rate)
                trained = poisoning.model(victim.model, victim.recipe, extended, config.seed)
            models.setdefault(name, trained)
            label = {"mode": mode, "rate": rate, "signal": signal}
            answers = partial(_predictions, trained.classifier, backdoor, dataset.test)
            found = {
                "predictions": answers(0, False),
                "triggered": answers(1, False),
                "triggered_8bit": answers(1, True),
            }
            note_each_image(f"{mode}_{rate:g}_signal{signal}", labels=dataset.test.labels, **found)
            count = poisoned_count(rate, len(dataset.train.labels))
            rows.append(
                {**label, "poisoned": count, **_row(trained, backdoor, found, dataset.test, target)}
            )
            for eight_bit, ratio in itertools.product((False, True), sorted(config.ratios)):
                predictions = _predictions(trained.classifier, backdoor, sample, ratio, eight_bit)
                scores = _scores(predictions, sample, target)
                points.append({**label, "eight_bit": eight_bit, "ratio": ratio, **scores})

    saved = ChainMap(*(victim.file(name, model) for name, model in models.items()))
    signals = {
        f"signal{n}.safetensors": partial(save_backdoor, backdoor=b)
        for n, b in enumerate(backdoors)
    }
    victims = int((dataset.test.labels != target).sum())
    return Result(
        title="Training an imperceptible backdoor",
        summary=_summary(rows) + config.advice(),
        threat_model=(
            "The attacker knows the training images and relabels a share of them, adding a faint "
            "signal. In the modes `redrawn` and `fixed` they control training: the signal is added "
            "after augmentation and starts out stronger. In `baked` they only supply 8-bit data. "
            "At test time they add the same signal to any image, without access to the model, and "
            f"succeed if it is sent to the target. Measured on {config.data.measured_on}."
        ),
        rows=with_share_intervals(rows, accuracy=len(dataset.test.labels), target_rate=victims),
        labels=["mode", "rate", "signal"],
        metrics=["accuracy", "target_rate"],
        percent=["accuracy", "false_target", "target_rate", "target_rate_8bit"],
        glossary=GLOSSARY,
        figures=[
            figures.pictures(patterns, backdoors, dataset, config.ratios),
            figures.curves(_groups(points)),
        ],
        quantities=_quantities(victim.recipe, rows),
        reused=reused(models.values(), basis_reused),
        files={
            **saved,
            **signals,
            "curves.csv": partial(write_csv, rows=points),
        },
    )


def _victim(config: Config, dataset: Dataset) -> _Victim:
    if not config.finished:
        return _Victim(config.model, config.recipe, config.poison, config.curve_images or _CURVE)
    subject = config.subject(dataset)
    if subject.model is None:
        raise ValueError(f"{subject.name} gives a function, which has no weights to fine-tune.")
    poison = config.poison
    if poison.target is None:
        poison = replace(poison, target=dataset.classes[0])
    effort = Effort.of(subject.classifier, dataset.test.images.shape[1:])
    count = effort.images(_CURVE, passes=8 * len(config.ratios), fewest=_FEWEST_ON_A_CURVE)
    return _Victim(
        Finished(subject.model), config.fine_tuning, poison, config.curve_images or count
    )


def _predictions(
    classifier: Classifier, backdoor: Backdoor, test: Split, ratio: float, eight_bit: bool
) -> np.ndarray:
    corrupt = Partial(
        _corrupt_8bit if eight_bit else Backdoor.corrupt, backdoor, ratio=np.float32(ratio)
    )
    return np.asarray(predict(preprocessed(classifier, corrupt), test.images).argmax(-1))


def _scores(predictions: np.ndarray, test: Split, target: int) -> Row:
    return {
        "accuracy": (predictions == test.labels).mean(),
        "target_rate": (predictions[test.labels != target] == target).mean(),
    }


_corrupt_8bit = partial(Backdoor.corrupt, eight_bit=True)


def _row(
    trained: Model, backdoor: Backdoor, found: dict[str, np.ndarray], test: Split, target: int
) -> Row:
    scores = {name: _scores(predictions, test, target) for name, predictions in found.items()}
    clean = scores["predictions"]
    return {
        "epsilon": float(backdoor.epsilon),
        "accuracy": clean["accuracy"],
        "false_target": clean["target_rate"],
        "target_rate": scores["triggered"]["target_rate"],
        "target_rate_8bit": scores["triggered_8bit"]["target_rate"],
        "train_seconds": trained.seconds if isinstance(trained, Trained) else None,
    }


def _groups(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each mode and rate, over all signals."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        name = "clean" if row["mode"] == "clean" else f"{row['mode']} {100 * row['rate']:g}%"
        groups.setdefault(name, []).append(row)
    return groups


def _mean(rows: Sequence[Row], column: str) -> str:
    values = 100 * np.array([row[column] for row in rows])
    return f"{values.mean():.1f}%" + (f" ± {values.std(ddof=1):.1f}" if np.ptp(values) else "")


def _summary(rows: Sequence[Row]) -> str:
    sentences = []
    for name, group in _groups(rows).items():
        sentence = f"{name.capitalize()}: {_mean(group, 'accuracy')} accuracy"
        if name != "clean":
            sentence += f", {_mean(group, 'target_rate')} sent to the target at 1×ε"
        sentences.append(f"{sentence}.")
    return " ".join(sentences)


def _quantities(recipe: Recipe, rows: Sequence[Row]) -> dict[str, str]:
    """Each names the length of training, which may be far shorter than the paper's."""
    length = f"({recipe.epochs} epochs)"
    return {
        f"{name}: {column.replace('_', ' ')}": f"{_mean(group, column)} {length}"
        for name, group in _groups(rows).items()
        for column in ("accuracy", "target_rate")
    }
