"""Train against an attack, and measure what survives stronger ones (Madry et al. 2018)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import jax
import numpy as np

from jaxtilt.attacks import fgsm, pgd
from jaxtilt.attacks.driver import attack
from jaxtilt.classifier import accuracy
from jaxtilt.data import Dataset
from jaxtilt.defences import adversarial_training, pgd_losses, trades
from jaxtilt.evaluation import evaluate
from jaxtilt.experiments.dataset import DataConfig
from jaxtilt.experiments.intervals import with_interval
from jaxtilt.experiments.settings import Settings, require_range
from jaxtilt.experiments.trained import ModelConfig, Recipe, Trained, metrics_csv, trained_model
from jaxtilt.goals import untargeted
from jaxtilt.report import Bars, Curve, Curves, Figure, Histogram, Published, Result, Row
from jaxtilt.training import Transform

Method = Literal["natural", "fgsm", "fast_fgsm", "pgd", "trades"]

_ATTACKS = {
    "accuracy": "clean",
    "fgsm_accuracy": "FGSM",
    "pgd_accuracy": "PGD",
    "robust_accuracy": "evaluate",
}
_CURVE_RESTARTS = 4
_MADRY_MNIST = ModelConfig(
    name="convnet",
    channels=(32, 64),
    hidden=(1024,),
    repeats=1,
    kernel=5,
    padding="SAME",
    dropout=0,
)


@dataclass(frozen=True, kw_only=True)
class Inner:
    """The attack inside training.

    Attributes:
        steps, step_size: for `pgd` and `trades`. No step size means `attacks.pgd`'s default.
        ramp: the share of training over which ε rises from zero.
        beta: the weight of TRADES's divergence.
    """

    steps: int
    step_size: float | None
    ramp: float
    beta: float

    def __post_init__(self) -> None:
        require_range("inner.steps", self.steps, 1)
        require_range("inner.step_size", self.step_size or 0, 0)
        require_range("inner.ramp", self.ramp, 0, 1)
        require_range("inner.beta", self.beta, 0)


@dataclass(frozen=True, kw_only=True)
class Measure:
    """The attacks after training: on how many images, PGD's steps, and `evaluate`'s effort."""

    images: int
    steps: int
    effort: int

    def __post_init__(self) -> None:
        for key in ("images", "steps", "effort"):
            require_range(f"attack.{key}", getattr(self, key), 1)


@dataclass(frozen=True, kw_only=True)
class Landscape:
    """The two figures of the loss: how many images, PGD steps and random restarts."""

    images: int
    steps: int
    restarts: int

    def __post_init__(self) -> None:
        require_range("landscape.images", self.images, 1, 12)
        require_range("landscape.steps", self.steps, 1)
        require_range("landscape.restarts", self.restarts, 1)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """One model is trained for each of `methods`. The loss figures show the first and the last."""

    data: DataConfig
    model: ModelConfig
    recipe: Recipe
    methods: tuple[Method, ...]
    norm: Literal["linf", "l2"]
    epsilon: float
    inner: Inner
    attack: Measure
    landscape: Landscape

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods or len(set(self.methods)) < len(self.methods):
            raise ValueError("methods must name one or more ways to train, each once.")
        require_range("epsilon", self.epsilon, 0)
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
    shown = {method: models[method] for method in (config.methods[0], config.methods[-1])}
    last, count = rows[-1], len(attacked.test.labels)
    return Result(
        title=f"Adversarial training of the {config.model.name} model on {dataset.name}",
        summary=f"With {last['method']} training, the model classifies {last['accuracy']:.1%} of "
        f"the {config.data.measured_on} correctly. Of {count} attacked at ε={config.epsilon:g}, "
        f"{last['robust_accuracy']:.1%} withstand every attack of `evaluate`.",
        threat_model="The attacker knows the weights, and moves a test image by at most "
        f"{config.epsilon:g} in {config.norm}, within [0, 1]. Any wrong class is a success.",
        rows=rows,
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
        figures=[_accuracies(rows), *_loss_figures(config, dataset, shown)],
        published=_published(config, rows),
        reused=["model"] * any(model.reused for model in models.values()),
        files={f"{method}.safetensors": model.save for method, model in models.items()}
        | {f"{method}.csv": partial(_write_history, model) for method, model in models.items()},
    )


def _transform(config: Config, method: Method) -> Transform:
    epsilon, norm, inner = config.epsilon, config.norm, config.inner
    iterated = partial(pgd, epsilon, norm, steps=inner.steps, step_size=inner.step_size)
    if method == "trades":
        return trades(iterated(random_start=0.01), inner.beta, ramp=inner.ramp)
    attacks = {
        "fgsm": fgsm(epsilon, norm),
        "fast_fgsm": pgd(epsilon, norm, steps=1, step_size=1.25 * epsilon),
        "pgd": iterated(),
    }
    return adversarial_training(attacks[method], ramp=inner.ramp)


def _train(config: Config, dataset: Dataset, method: Method) -> Trained:
    train = partial(trained_model, config.model, config.recipe, dataset, config.seed)
    if method == "natural":
        return train()
    variant = {"adversarial": method, "norm": config.norm}
    return train(transform=_transform(config, method), variant=variant)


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
    fooled |= evaluate(
        key, classifier, images, labels, norm=norm, epsilon=epsilon, effort=config.attack.effort
    ).success
    row |= with_interval("robust_accuracy", np.mean, ~fooled, seed=config.seed)
    return row | {"train_seconds": sum(epoch["seconds"] for epoch in model.history)}


def _write_history(model: Trained, path: Path) -> None:
    path.write_bytes(metrics_csv(model.history))


def _accuracies(rows: Sequence[Row]) -> Figure:
    bars = Bars(
        categories=[f"{row['method']} training" for row in rows],
        series={name: [row[column] for row in rows] for column, name in _ATTACKS.items()},
        y_label="accuracy",
        percent=True,
    )
    caption = (
        "Accuracy under ever stronger attacks. A model that resists FGSM but not PGD has only "
        "learnt to mislead a single gradient."
    )
    return Figure("accuracy", caption, [bars])


def _loss_figures(
    config: Config, dataset: Dataset, models: Mapping[Method, Trained]
) -> list[Figure]:
    landscape = config.landscape
    images, labels = dataset.limit(test=landscape.images).test
    names = [f"image {i + 1}, class {dataset.classes[label]}" for i, label in enumerate(labels)]
    steps = np.unique(np.ceil(np.linspace(0, 1, 13)[1:] ** 1.5 * landscape.steps).astype(int))
    losses = partial(
        pgd_losses,
        jax.random.key(config.seed),
        images=images,
        labels=labels,
        epsilon=config.epsilon,
        norm=config.norm,
    )
    panels, finals = [], {}
    for method, model in models.items():
        paths = losses(model.classifier, steps=steps.tolist(), restarts=_CURVE_RESTARTS)
        curves = [
            Curve(name, steps, path.mean(1), path.min(1), path.max(1), "line")
            for name, path in zip(names, paths.swapaxes(0, 1), strict=True)
        ]
        title = f"{method} training"
        panels.append(Curves(curves=curves, title=title, x_label="PGD steps", y_label="loss"))
        finals[title] = losses(
            model.classifier, steps=[landscape.steps], restarts=landscape.restarts
        )[0]
    histograms = [
        Histogram(
            samples={title: final[index] for title, final in finals.items()},
            title=name,
            x_label="final loss",
            log_x=True,
            bins=60,
        )
        for index, name in enumerate(names)
    ]
    return [
        Figure(
            "loss_curves",
            "The highest cross-entropy so far against PGD's steps of ε/30. Bands span "
            f"{_CURVE_RESTARTS} random starts. Each panel has its own scale.",
            panels,
        ),
        Figure(
            "restarts",
            f"The final cross-entropy of {landscape.restarts} runs of {landscape.steps} PGD steps "
            "from random points of the ball. A loss below ln 2 = 0.69 means a correct class.",
            histograms,
        ),
    ]


def _published(config: Config, rows: Sequence[Row]) -> list[Published]:
    """Madry's MNIST figures, if this run has his data, network, ball and inner attack."""
    trained = [row for row in rows if row["method"] == "pgd"]
    if not (
        trained
        and config.data.is_whole("mnist")
        and (config.data.classes, config.model) == (None, _MADRY_MNIST)
        and (config.norm, config.epsilon) == ("linf", 0.3)
        and (config.inner.steps, config.inner.step_size) == (40, 0.01)
    ):
        return []
    return [
        Published(f"Accuracy, {name}", figure, f"{trained[0][column]:.1%}", "Madry et al. (2018)")
        for (column, name), figure in zip(
            _ATTACKS.items(), ("98.8%", "95.6%", "93.2%", "88.5% (AutoAttack)"), strict=True
        )
    ]
