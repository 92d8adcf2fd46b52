"""Defensive distillation against the temperature: why it seemed to work, and how it falls."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxtilt.attacks import Attack, jsma
from jaxtilt.attacks.driver.entry import attack
from jaxtilt.attacks.goals import other_classes, targeted
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier, scaled
from jaxtilt.classifiers.prediction import accuracy, predict
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.core.progress import progress
from jaxtilt.data import Dataset, Split
from jaxtilt.defences import distillation, sensitivity
from jaxtilt.evaluation import evaluate
from jaxtilt.experiments.common.architecture import Architecture, module_for
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.experiments.common.model_keys import evaluation_key
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.experiments.common.trained import Trained, reused, trained_model
from jaxtilt.experiments.figures import distillation as figures
from jaxtilt.experiments.figures.comparison import comparison_figures
from jaxtilt.experiments.measures.comparison import METHODS, ComparisonConfig, compare
from jaxtilt.norms import as_norm
from jaxtilt.report import Result, Row
from jaxtilt.report.output.records import write_csv
from jaxtilt.training import Recipe


@dataclass(frozen=True, kw_only=True)
class StudentAttacks:
    """How many images to attack, how many values JSMA may change, and Carlini-Wagner's norms."""

    images: int
    budget: int
    norms: tuple[Literal["l0", "l2", "linf"], ...]

    def __post_init__(self) -> None:
        integer("attack.images", self.images, 1)
        integer("attack.budget", self.budget, 2)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """A teacher and a student are trained at each of `temperatures`, and tested at 1.

    Attributes:
        model: the teacher.
        student: the student, if it differs from the teacher.
        warm_epochs: both start from this many epochs at temperature 1, without which SGD barely
            moves at a high temperature.
        comparison: the settings of `attack_comparison` for the last student, or null to skip it.
    """

    data: DataConfig
    model: Architecture
    recipe: Recipe
    student: Architecture | None = None
    temperatures: tuple[float, ...]
    warm_epochs: int
    attack: StudentAttacks
    comparison: ComparisonConfig | None

    def __post_init__(self) -> None:
        super().__post_init__()
        each(number, "temperatures", self.temperatures, 0.01)
        integer("warm_epochs", self.warm_epochs, 0)
        if self.recipe.temperature != 1:
            raise ValueError("Set temperatures, not recipe.temperature.")


class _Pair(NamedTuple):
    teacher: Trained
    student: Trained


def run(config: Config) -> Result:
    """Distil at each temperature, and attack every student and an undistilled model."""
    dataset = config.data.load()
    module_for(config.model, dataset)  # The student is trained, and so checked, first.
    plain = _train(config, dataset, config.student or config.model, 1.0)
    pairs = {t: _distil(config, dataset, t) for t in sorted(set(config.temperatures))}
    attacked = dataset.limit(test=config.attack.images).test

    def row(name: str, temperature: float, model: Trained, teacher: Trained | None) -> Row:
        columns, distances = _measure(config, dataset, attacked, model.classifier, temperature)
        note_each_image(f"{name}_{temperature:g}", **distances)
        taught = None if teacher is None else accuracy(teacher.classifier, *dataset.test)
        bar.update()
        return {"model": name, "temperature": temperature, "teacher_accuracy": taught, **columns}

    with progress("measuring", len(pairs) + 1, "model") as bar:
        rows = [row("undistilled", 1.0, plain, None)]
        rows += [row("distilled", t, pair.student, pair.teacher) for t, pair in pairs.items()]
    first, last, norms = rows[0], rows[-1], config.attack.norms
    shown = [figures.against_temperature(rows, norms)]
    files: dict[str, Callable[[Path], None]] = {
        f"student_{t:g}.safetensors": p.student.save for t, p in pairs.items()
    }
    if config.comparison is not None:
        student = pairs[last["temperature"]].student.classifier
        comparison = compare(student, *dataset.test, config.comparison, config.seed)
        note = f" The model is the student at T={last['temperature']:g}; see comparison.csv."
        shown += [
            replace(f, caption=f.caption + note)
            for f in comparison_figures(comparison, dataset.classes)
        ]
        files["comparison.csv"] = partial(write_csv, rows=comparison.rows(config.seed))
    return Result(
        title=f"Distillation of the {config.model.name} model on {dataset.name}",
        summary=f"Distilling at T={last['temperature']:g} takes accuracy from "
        f"{first['accuracy']:.1%} to {last['accuracy']:.1%}, and JSMA's success from "
        f"{first['jsma']:.1%} to {last['jsma']:.1%}. With the logits divided by T, JSMA succeeds "
        f"on {last['jsma_rescaled']:.1%}. The mean smallest L2 perturbation goes from "
        f"{first['robustness']:.3g} to {last['robustness']:.3g}.",
        threat_model="The attacker knows the student's weights, and sends each of "
        f"{len(attacked.labels)} {config.data.measured_on} to a random class other than the "
        f"predicted one. JSMA may change {config.attack.budget} values; the other "
        "attacks look for the smallest change.",
        rows=with_share_intervals(
            rows, accuracy=len(dataset.test.labels), jsma=len(attacked.labels)
        ),
        labels=["model", "temperature"],
        metrics=["accuracy", "jsma", "robustness"],
        percent=["teacher_accuracy", "accuracy", "jsma", "jsma_rescaled"]
        + [f"cw_{norm}" for norm in norms],
        glossary={
            "logit_mean": "The mean magnitude of the logits; logit_std is its deviation.",
            "sensitivity": "The median, over images, of the mean magnitude of the probabilities' "
            "gradients.",
            "robustness": "The mean smallest L2 distance to any wrong class, from `evaluate`.",
            "jsma": "The success rate of JSMA on the probabilities.",
            "jsma_rescaled": "The same, with the logits divided by the temperature.",
            **{
                f"cw_{norm}": f"Carlini-Wagner's success in {as_norm(norm).label}."
                for norm in norms
            },
            **{f"mean_{norm}": f"Its mean {as_norm(norm).label} distance." for norm in norms},
        },
        figures=shown,
        quantities=_quantities(rows),
        reused=reused([plain, *itertools.chain(*pairs.values())]),
        files=files,
    )


def _train(
    config: Config, dataset: Dataset, model: Architecture, temperature: float, **options: Any
) -> Trained:
    if config.warm_epochs:
        warm = replace(config.recipe, epochs=config.warm_epochs)
        options["initial"] = trained_model(model, warm, dataset, config.seed).variables
    recipe = replace(config.recipe, temperature=temperature)
    return trained_model(model, recipe, dataset, config.seed, **options)


def _distil(config: Config, dataset: Dataset, temperature: float) -> _Pair:
    teacher = _train(config, dataset, config.model, temperature)
    student = _train(
        config,
        dataset,
        config.student or config.model,
        temperature,
        transform=distillation(teacher.classifier, temperature),
        variant={"teacher": evaluation_key(teacher)},
    )
    return _Pair(teacher, student)


def _measure(
    config: Config, dataset: Dataset, attacked: Split, classifier: Classifier, temperature: float
) -> tuple[Row, dict[str, np.ndarray]]:
    """A model's columns, and each attack's distances."""
    key, images = jax.random.key(config.seed), attacked.images
    predictions = predict(classifier, images).argmax(-1)
    goal = targeted(other_classes(key, predictions, len(dataset.classes)))
    scores = predict(classifier, dataset.test.images)

    def distances(method: Attack, factor: float = 1.0) -> np.ndarray:
        return attack(key, method, scaled(classifier, np.float32(factor)), images, goal).distance

    saliency = jsma(on="probabilities", budget=config.attack.budget)
    plain = distances(saliency)
    rescaled = plain if temperature == 1 else distances(saliency, 1 / temperature)
    nearest = evaluate(key, classifier, images, predictions, norm="l2").distance
    row = {
        "accuracy": (scores.argmax(-1) == dataset.test.labels).mean(),
        "logit_mean": np.abs(scores).mean(),
        "logit_std": np.abs(scores).std(),
        "sensitivity": np.median(sensitivity(classifier, images)),
        "robustness": nearest.mean(),
        "failed_searches": np.isinf(nearest).sum(),
        "jsma": np.isfinite(plain).mean(),
        "jsma_rescaled": np.isfinite(rescaled).mean(),
    }
    each = {"nearest": nearest, "jsma": plain, "jsma_rescaled": rescaled}
    for norm in config.attack.norms:
        each[f"cw_{norm}"] = found = distances(METHODS[f"cw_{norm}"])
        row |= {f"cw_{norm}": np.isfinite(found).mean(), f"mean_{norm}": found.mean()}
    return row, each


def _quantities(rows: Sequence[Row]) -> dict[str, str]:
    def logits(row: Row) -> str:
        return f"{row['logit_mean']:.1f} ± {row['logit_std']:.1f}"

    plain, *distilled = rows
    quantities = {"Logits, undistilled": logits(plain)}
    for row in distilled:
        at = f"T={row['temperature']:g}"
        quantities[f"JSMA's success at {at}"] = f"{row['jsma']:.1%}"
        quantities[f"JSMA at {at}, logits / T"] = f"{row['jsma_rescaled']:.1%}"
        quantities[f"Logits, {at}"] = logits(row)
    return quantities
