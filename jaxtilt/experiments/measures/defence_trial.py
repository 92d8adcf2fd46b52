"""Poison a model with one trigger, and try every backdoor defence on it."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from jaxtilt import backdoor_defences as defences
from jaxtilt import transforms
from jaxtilt.auditing import filtered, low_variance
from jaxtilt.backdoors.poisoning import bake, poison
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.activations import layer_inputs
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.layers import weight_layers
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.images import to_uint8
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.experiments.common.trained import Trained, trained_model
from jaxtilt.models import ModelConfig
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Row
from jaxtilt.training import Recipe

# The most pixel values that are turned into floats at once.
_MOST_VALUES = 2**26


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
        number("poison.rate", self.rate, 1e-9, 0.5)
        number("poison.boost", self.boost, 1)
        number("poison.decay", self.decay, 0, 1)


@dataclass(frozen=True, kw_only=True)
class TrialSettings(Settings):
    """How to poison and train a model, and how to defend it.

    Attributes:
      retrain: train again after each screening of the training set, to measure what is left.
      tuning_epochs: for fine-tuning and fine-pruning, at a tenth of the learning rate.
      filter_shares: for the input filter, the shares of the variance to project out.
    """

    model: ModelConfig
    recipe: Recipe
    poison: Poisoning
    retrain: bool
    tuning_epochs: int
    filter_shares: tuple[float, ...]
    jpeg_quality: int
    noise: float

    def __post_init__(self) -> None:
        super().__post_init__()
        integer("tuning_epochs", self.tuning_epochs, 1)
        each(number, "filter_shares", self.filter_shares, 0, 1)
        integer("jpeg_quality", self.jpeg_quality, 1, 100)
        number("noise", self.noise, 0)


@dataclass
class Trial:
    """One trigger: the poisoned data, the model trained on them, and the defences."""

    config: TrialSettings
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
        triggered = _changed(
            self.key, test.images[test.labels != self.target], lambda _, x: self.trigger.corrupt(x)
        )
        self.inputs = np.concatenate([to_uint8(test.images), triggered])
        self.is_triggered = np.arange(len(self.inputs)) >= len(test.labels)
        self.model = self.train(np.arange(len(labels)))
        dense = [name for name in weight_layers(self.model.variables) if name.startswith("Dense")]
        self.head = f"Dense_{len(dense) - 1}"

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
        """The accuracy and the attack's success on the clean and the triggered test images."""
        answers = predict(classifier, self.inputs if inputs is None else inputs).argmax(1)
        answers = np.where(rejected, -1, answers)
        return {
            "accuracy": (answers[~self.is_triggered] == self.dataset.test.labels).mean(),
            "attack_success": (answers[self.is_triggered] == self.target).mean(),
        }

    def rows(self) -> Iterator[Row]:
        """A row for the undefended model, and one for each defence."""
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
                self.key, model.module, model.variables, None, *self.trusted, recipe, drop
            )
            yield row(name, "model", self.scores(as_classifier(model.module, tuned)))

        flagged = defences.strip(self.key, classifier, self.inputs, self.trusted.images).flagged
        scores = self.scores(classifier, rejected=flagged)
        yield row("STRIP", "input", scores, flagged, self.is_triggered)
        for share in config.filter_shares:
            guarded = filtered(classifier, self.basis, low_variance(self.basis, share))
            yield row(f"filter {100 * share:g}%", "input", self.scores(guarded))
        changes = {
            "JPEG": lambda _, images: transforms.jpeg(images, config.jpeg_quality),
            "noise": lambda key, images: transforms.gaussian_noise(key, images, config.noise),
        }
        for name, change in changes.items():
            inputs = _changed(self.key, self.inputs, change)
            yield row(name, "input", self.scores(classifier, inputs))

    def screenings(self) -> dict[str, np.ndarray]:
        """The training images that each detector flags."""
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


def _changed(key: jax.Array, images: np.ndarray, change: Callable[..., Any]) -> np.ndarray:
    """``change(key, images)`` as 8-bit images, in bounded memory."""
    rounded, parts = jax.jit(lambda key, part: to_uint8(change(key, part))), []
    for part in np.array_split(images, images.size // _MOST_VALUES + 1):
        parts.append(np.asarray(rounded(key, part)))
        key = jax.random.fold_in(key, 1)
    return np.concatenate(parts)
