"""Train against an attack, and measure what survives stronger ones (Madry et al. 2018)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import numpy as np

from jaxtilt.attacks import fgsm, pgd
from jaxtilt.attacks.driver.entry import attack
from jaxtilt.attacks.goals import untargeted
from jaxtilt.attacks.protocol import MOST_EFFORT
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.prediction import accuracy
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.data import Dataset
from jaxtilt.defences import adversarial_training, n_fgsm, trades
from jaxtilt.experiments.common.architecture import Architecture
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.experiments.common.settings import Settings, distinct
from jaxtilt.experiments.common.trained import Trained, reused, trained_model
from jaxtilt.experiments.figures import adversarial_training as figures
from jaxtilt.experiments.figures.parts import class_names
from jaxtilt.experiments.measures.landscape import Landscape
from jaxtilt.experiments.measures.robustness import Evaluation
from jaxtilt.report import Result, Row
from jaxtilt.training import Recipe, Transform
from jaxtilt.training.collapse import describe

Method = Literal["natural", "fgsm", "fast_fgsm", "n_fgsm", "pgd", "trades"]

_ATTACKS = {
    "accuracy": "clean",
    "fgsm_accuracy": "FGSM",
    "pgd_accuracy": "PGD",
    "robust_accuracy": "evaluate",
}


@dataclass(frozen=True, kw_only=True)
class InnerAttack:
    """The attack inside training.

    Attributes:
        steps, step_size: for `pgd` and `trades`. No step size means `attacks.pgd`'s default.
        ramp: the share of training over which ε rises from zero.
        beta: the weight of TRADES's divergence.
        check: whether to watch single-step methods for catastrophic overfitting.
    """

    steps: int
    step_size: float | None
    ramp: float
    beta: float
    check: bool = True

    def __post_init__(self) -> None:
        integer("inner.steps", self.steps, 1)
        if self.step_size is not None:
            number("inner.step_size", self.step_size, 0, strict=True)
        number("inner.ramp", self.ramp, 0, 1)
        number("inner.beta", self.beta, 0)


@dataclass(frozen=True, kw_only=True)
class FinalAttacks:
    """The attacks after training: on how many images, PGD's steps, and `evaluate`'s effort."""

    images: int
    steps: int
    effort: int

    def __post_init__(self) -> None:
        integer("attack.images", self.images, 1)
        integer("attack.steps", self.steps, 1)
        integer("attack.effort", self.effort, 1, MOST_EFFORT)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """One model is trained for each of `methods`. The loss figures show the first and the last."""

    data: DataConfig
    model: Architecture
    recipe: Recipe
    methods: tuple[Method, ...]
    norm: Literal["linf", "l2", "l1"]
    epsilon: float
    inner: InnerAttack
    attack: FinalAttacks
    landscape: Landscape

    def __post_init__(self) -> None:
        super().__post_init__()
        distinct("methods", self.methods)
        number("epsilon", self.epsilon, 0, strict=True)
        if "n_fgsm" in self.methods and self.norm != "linf":
            raise ValueError("n_fgsm is a method for norm=linf only")
        if self.norm == "linf" and self.epsilon >= 1:
            raise ValueError(
                f"epsilon={self.epsilon:g} covers every image, since pixels lie in [0, 1]; "
                "8 grey levels are 0.0314."
            )


def run(config: Config) -> Result:
    """Train with each method, attack each model, and draw the loss that PGD reaches."""
    dataset = config.data.load()
    models = {method: _train(config, dataset, method) for method in config.methods}
    attacked = dataset.limit(test=config.attack.images)
    rows = [_row(config, dataset, attacked, method, model) for method, model in models.items()]
    key, few = jax.random.key(config.seed), dataset.limit(test=config.landscape.images).test
    losses = {
        f"{method} training": config.landscape.measure(
            key, models[method].classifier, few, config.norm, config.epsilon
        )
        for method in dict.fromkeys((config.methods[0], config.methods[-1]))
    }
    last, count = rows[-1], len(attacked.test.labels)
    return Result(
        title=f"Adversarial training of the {config.model.name} model on {dataset.name}",
        summary=f"With {last['method']} training, the model classifies {last['accuracy']:.1%} of "
        f"the {config.data.measured_on} correctly. Of {count} attacked at ε={config.epsilon:g}, "
        f"{last['robust_accuracy']:.1%} withstand every attack of `evaluate`." + _collapses(models),
        threat_model="The attacker knows the weights, and moves a test image by at most "
        f"{config.epsilon:g} in {config.norm}, within [0, 1]. Any wrong class is a success.",
        rows=with_share_intervals(
            rows,
            accuracy=len(dataset.test.labels),
            fgsm_accuracy=count,
            pgd_accuracy=count,
            robust_accuracy=count,
        ),
        labels=["method"],
        metrics=["accuracy", "robust_accuracy"],
        percent=list(_ATTACKS),
        glossary={
            "accuracy": f"On all {config.data.measured_on}, without an attack.",
            "fgsm_accuracy": "Under FGSM.",
            "pgd_accuracy": f"Under {config.attack.steps} steps of PGD.",
            "robust_accuracy": "Under `evaluate` and both of those: the figure to quote.",
            "train_seconds": "The time that training took, with its compilation.",
        },
        figures=[
            figures.accuracies(rows, _ATTACKS),
            *figures.checks({method: model.history for method, model in models.items()}),
            *figures.landscapes(losses, class_names(dataset.classes, few.labels)),
        ],
        quantities=_quantities(rows),
        reused=reused(models.values()),
        files={f"{method}.safetensors": model.save for method, model in models.items()}
        | {f"{method}.csv": model.save_history for method, model in models.items()},
    )


def _transform(config: Config, method: Method) -> Transform:
    epsilon, norm, inner = config.epsilon, config.norm, config.inner
    iterated = partial(pgd, epsilon, norm, steps=inner.steps, step_size=inner.step_size)
    if method == "n_fgsm":
        return n_fgsm(epsilon, ramp=inner.ramp, check=inner.check)
    if method == "trades":
        return trades(iterated(random_start=0.01), inner.beta, ramp=inner.ramp, check=inner.check)
    attacks = {
        "fgsm": fgsm(epsilon, norm),
        "fast_fgsm": pgd(epsilon, norm, steps=1, step_size=1.25 * epsilon),
        "pgd": iterated(),
    }
    return adversarial_training(attacks[method], ramp=inner.ramp, check=inner.check)


def _train(config: Config, dataset: Dataset, method: Method) -> Trained:
    train = partial(trained_model, config.model, config.recipe, dataset, config.seed)
    if method == "natural":
        return train()
    transform = _transform(config, method)
    variant: dict[str, object] = {"adversarial": method, "norm": config.norm}
    if getattr(transform, "check", None):
        variant["checked"] = "yes"
    return train(transform=transform, variant=variant)


def _collapses(models: Mapping[Method, Trained]) -> str:
    """A sentence for each method that ended in catastrophic overfitting."""
    sentences = ""
    for method, model in models.items():
        if model.history[-1].get("collapsed"):
            kept = max(reversed(model.history), key=lambda metrics: metrics["pgd_accuracy"])
            sentences += (
                f" {method} training overfitted catastrophically: {describe(model.history[-1])}. "
                f"Its row is that of epoch {kept['epoch']}, which best withstood PGD."
            )
    return sentences


def _row(config: Config, dataset: Dataset, attacked: Dataset, method: str, model: Trained) -> Row:
    key, (images, labels) = jax.random.key(config.seed), attacked.test
    epsilon, norm, classifier = config.epsilon, config.norm, model.classifier
    row = {"method": method, "accuracy": accuracy(classifier, *dataset.test)}
    fooled = np.zeros(len(labels), bool)
    for column, single in (
        ("fgsm_accuracy", fgsm(epsilon, norm)),
        ("pgd_accuracy", pgd(epsilon, norm, steps=config.attack.steps)),
    ):
        success = attack(key, single, classifier, images, untargeted(labels)).success
        row[column], fooled = 1 - success.mean(), fooled | success
    evaluation = Evaluation(key, classifier, attacked.test, effort=config.attack.effort)
    fooled |= evaluation.within(norm, [epsilon])[epsilon].outcome.success
    note_each_image(method, labels=labels, predictions=evaluation.predictions, success=fooled)
    return row | {"robust_accuracy": 1 - fooled.mean(), "train_seconds": model.seconds}


def _quantities(rows: Sequence[Row]) -> dict[str, str]:
    return {
        f"Accuracy, {name}": f"{row[column]:.1%}"
        for row in rows
        if row["method"] == "pgd"
        for column, name in _ATTACKS.items()
    }
