"""Backdoor defences against the paper's signal, with BadNets and Blended triggers as controls."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from jaxtilt import backdoor_defences as defences
from jaxtilt import transforms
from jaxtilt.activations import layer_inputs
from jaxtilt.auditing import filtered, low_variance
from jaxtilt.backdoor_defences import Trigger
from jaxtilt.classifier import Classifier, as_classifier, predict
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.dataset import DataConfig
from jaxtilt.experiments.settings import Settings, require_range
from jaxtilt.experiments.signals import SignalConfig
from jaxtilt.experiments.trained import ModelConfig, Recipe, Trained, fitted_basis, trained_model
from jaxtilt.images import to_uint8
from jaxtilt.pca import Basis
from jaxtilt.poisoning import bake, poison, poisoned_count
from jaxtilt.report import Bars, Figure, ImageGrid, Result, Row
from jaxtilt.trees import layers

GLOSSARY = {
    "stage": "When the defence acts. After one that screens the training set, the model is trained "
    "again without the flagged images.",
    "detected": "The share of the poisoned training images, or triggered inputs, that is flagged.",
    "false_positives": "The share of the clean ones that is flagged.",
    "accuracy": "On clean images. A rejected input counts as wrong.",
    "attack_success": "Triggered 8-bit images of other classes that are accepted and sent to the "
    "target.",
}


@dataclass(frozen=True, kw_only=True)
class Poisoning:
    """The attack. The keys are those of the `poisoning` experiment, with one value each.

    Attributes:
      target: an existing class. An added one would hold nothing but poison, and give itself away.
      boost: applies to the paper's signal only.
    """

    rate: float
    target: int | str
    mode: Literal["fixed", "baked"]
    boost: float
    decay: float

    def __post_init__(self) -> None:
        require_range("poison.rate", self.rate, 1e-9, 0.5)
        require_range("poison.boost", self.boost, 1)
        require_range("poison.decay", self.decay, 0, 1)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """Settings of `backdoor_defences`.

    Attributes:
      trusted: the share of the training images that the defender holds, clean, apart from the rest.
      retrain: train again after each screening of the training set, to measure what is left.
      tuning_epochs: for fine-tuning and fine-pruning, at a tenth of the learning rate.
      filter_shares: for the input filter, the shares of the variance to project out.
    """

    data: DataConfig
    model: ModelConfig
    recipe: Recipe
    signal: SignalConfig
    poison: Poisoning
    triggers: tuple[Literal["signal", "badnets", "blended"], ...]
    trusted: float
    retrain: bool
    tuning_epochs: int
    filter_shares: tuple[float, ...]
    jpeg_quality: int
    noise: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("trusted", self.trusted, 0.001, 0.5)
        require_range("tuning_epochs", self.tuning_epochs, 1)
        require_range("filter_shares", self.filter_shares, 0, 1)
        require_range("jpeg_quality", self.jpeg_quality, 1, 100)
        require_range("noise", self.noise, 0)
        if not self.triggers:
            raise ValueError("triggers needs at least one value.")
        if self.signal.count != 1:
            raise ValueError("backdoor_defences takes one signal; set signal.count=1.")


def run(config: Config) -> Result:
    """Poison one model for each trigger, and try every defence on it."""
    whole = config.data.load()
    target = whole.label(config.poison.target)
    parts = whole.hold_out(max(round(config.trusted * len(whole.train.labels)), 2))
    dataset, trusted = dataclasses.replace(parts, test=whole.test), parts.test
    poisoned_count(config.poison.rate, len(dataset.train.labels))
    triggers: dict[str, Trigger] = {
        name: _trigger(name, config, dataset) for name in config.triggers
    }
    basis, basis_reused = fitted_basis(dataclasses.replace(dataset, train=trusted))

    rows, models = [], {}
    for name, trigger in triggers.items():
        case = _Case(config, dataset, trusted, basis, target, trigger, boosted=name == "signal")
        rows += [{"trigger": name, **row} for row in case.rows()]
        models[f"{name}.safetensors"] = case.model

    return Result(
        title=f"Backdoor defences on {dataset.name}",
        summary=" ".join(_finding(name, rows) for name in triggers),
        threat_model=f"The attacker adds a trigger to {config.poison.rate:.2%} of the training "
        f"images and labels them {dataset.classes[target]!r} (mode {config.poison.mode}), then "
        "adds it to inputs. They do not adapt to any defence. The defender has the poisoned "
        f"training set, the model and {len(trusted.labels)} clean images. Spectral signatures is "
        f"also told the target and its poisoned share. Measured on {config.data.measured_on}.",
        rows=rows,
        labels=["trigger", "defence", "stage"],
        metrics=["accuracy", "attack_success"],
        percent=["detected", "false_positives", "accuracy", "attack_success"],
        glossary=GLOSSARY,
        figures=[_bars(rows), _pictures(triggers, dataset.test.images[:6])],
        reused=["model"] * any(m.reused for m in models.values()) + ["basis"] * basis_reused,
        files={name: model.save for name, model in models.items()},
    )


def _trigger(name: str, config: Config, dataset: Dataset) -> Trigger:
    shape = dataset.train.images.shape[1:]
    if name == "badnets":
        return defences.badnets(shape)
    if name == "blended":
        return defences.blended(np.random.default_rng(config.seed).random(shape))
    (pattern,) = config.signal.patterns(dataset, config.data.dir)
    return Trigger.of(config.signal.backdoor(pattern, fitted_basis(dataset)[0], dataset))


@dataclass
class _Case:
    """One trigger: the poisoned data, the model trained on them, and the defences."""

    config: Config
    dataset: Dataset
    trusted: Split
    basis: Basis
    target: int
    trigger: Any
    boosted: bool

    def __post_init__(self) -> None:
        self.key, test = jax.random.key(self.config.seed), self.dataset.test
        images, labels, self.chosen = bake(
            self.key, self.trigger, *self.dataset.train, self.config.poison.rate, self.target
        )
        self.poisoned = Split(images, labels)
        triggered = self.trigger.corrupt(test.images[test.labels != self.target])
        self.inputs = np.concatenate([to_uint8(test.images), to_uint8(triggered)])
        self.is_triggered = np.arange(len(self.inputs)) >= len(test.labels)
        self.model = self.train(np.arange(len(labels)))
        self.head = max(name for name in layers(self.model.variables) if name.startswith("Dense"))

    def train(self, kept: np.ndarray) -> Trained:
        """On these training images, repeated to the full number so that nothing is recompiled."""
        config, plan, count = self.config, self.config.poison, len(self.chosen)
        rows = np.resize(np.random.default_rng(config.seed).permutation(kept), count)
        source = self.poisoned if plan.mode == "baked" else self.dataset.train
        dataset = dataclasses.replace(self.dataset, train=Split(*(x[rows] for x in source)))
        training = config.model, config.recipe, dataset, config.seed
        if plan.mode == "baked":
            return trained_model(*training)
        ramp = {"boost": plan.boost if self.boosted else 1.0, "decay": plan.decay}
        transform = poison(
            self.key, self.trigger, count, plan.rate, self.target, mode="fixed", **ramp
        )
        transform = dataclasses.replace(transform, ranks=transform.ranks[rows])
        return trained_model(*training, transform=transform, variant={"poison": "trigger"})

    def scores(self, classifier: Classifier, inputs: Any = None, rejected: Any = False) -> Row:
        answers = predict(classifier, self.inputs if inputs is None else inputs).argmax(1)
        answers = np.where(rejected, -1, answers)
        return {
            "accuracy": (answers[~self.is_triggered] == self.dataset.test.labels).mean(),
            "attack_success": (answers[self.is_triggered] == self.target).mean(),
        }

    def rows(self) -> Iterator[Row]:
        config, model, classifier = self.config, self.model, self.model.classifier

        def row(defence: str, stage: str | None, scores: Row, *screening: np.ndarray) -> Row:
            rates = [None, None]
            if screening:
                flagged, truth = screening
                rates = [flagged[truth].mean(), flagged[~truth].mean()]
            columns = {"detected": rates[0], "false_positives": rates[1]}
            return {"defence": defence, "stage": stage, **columns, **scores}

        yield row("none", None, self.scores(classifier))
        for name, flagged in self.screenings().items():
            scores: Row = {"accuracy": None, "attack_success": None}
            if config.retrain:
                scores = self.scores(self.train(np.flatnonzero(~flagged)).classifier)
            yield row(name, "training set", scores, flagged, self.chosen)

        rate = config.recipe.learning_rate / 10
        recipe = dataclasses.replace(config.recipe, epochs=config.tuning_epochs, learning_rate=rate)
        for name, drop in (("fine-tuning", None), ("fine-pruning", 0.04)):
            tuned = defences.fine_prune(
                self.key, model.module, model.variables, self.head, *self.trusted, recipe, drop
            )
            yield row(name, "model", self.scores(as_classifier(model.module, tuned)))

        flagged = defences.strip(self.key, classifier, self.inputs, self.trusted.images).flagged
        scores = self.scores(classifier, rejected=flagged)
        yield row("STRIP", "input", scores, flagged, self.is_triggered)
        for share in config.filter_shares:
            guarded = filtered(classifier, self.basis, low_variance(self.basis, share))
            yield row(f"filter {100 * share:g}%", "input", self.scores(guarded))
        compressed = jax.jit(transforms.jpeg)(self.inputs, config.jpeg_quality)
        noisy = jax.jit(transforms.gaussian_noise)(self.key, self.inputs, config.noise)
        for name, inputs in (("JPEG", compressed), ("noise", noisy)):
            yield row(name, "input", self.scores(classifier, to_uint8(inputs)))

    def screenings(self) -> dict[str, np.ndarray]:
        images, labels = self.poisoned
        features = layer_inputs(self.model.module, self.model.variables, self.head, images)
        members = labels == self.target
        share = min(self.chosen[members].mean(), 0.6)
        spectral = defences.spectral_signatures(features, labels, share)
        return {
            "spectral signatures": spectral.flagged & members,
            "activation clustering": defences.activation_clustering(features, labels).flagged,
            "energy scan": defences.energy_scan(self.basis, images).flagged,
            "signal scan": defences.signal_scan(self.basis, images, labels).flagged,
        }


def _finding(trigger: str, rows: Sequence[Row]) -> str:
    bare, *others = (row for row in rows if row["trigger"] == trigger)
    stopped = [
        row["defence"]
        for row in others
        if row["accuracy"] is not None
        and row["attack_success"] < 0.1
        and row["accuracy"] > bare["accuracy"] - 0.03
    ]
    start = f"The {trigger} trigger works on {bare['attack_success']:.1%} of images"
    if bare["attack_success"] < 0.5:
        return f"{start}, too few to judge the defences by."
    names = ", ".join(stopped) or "none"
    return f"{start}; defences that bring it under 10% within 3 points of accuracy: {names}."


def _bars(rows: Sequence[Row]) -> Figure:
    def panel(column: str, label: str) -> Bars:
        shown = [row for row in rows if row[column] is not None]
        series: dict[str, list[float]] = {}
        for row in shown:
            series.setdefault(row["trigger"], []).append(row[column])
        names = list(dict.fromkeys(row["defence"].replace(" ", "\n") for row in shown))
        return Bars(categories=names, series=series, y_label=label, percent=True)

    panels = [panel("attack_success", "attack success"), panel("accuracy", "clean accuracy")]
    return Figure("defences", "What is left of each attack, and of the accuracy.", panels, 1)


def _pictures(triggers: dict[str, Trigger], images: np.ndarray) -> Figure:
    rows = {"clean": images} | {name: trigger.corrupt(images) for name, trigger in triggers.items()}
    return Figure("triggers", "Images with each trigger.", [ImageGrid(rows=rows)])
