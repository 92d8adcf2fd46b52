"""Poison a model with one trigger, and try every backdoor defence on it."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from jaxtilt import backdoor_defences as defences
from jaxtilt import transforms
from jaxtilt.auditing import filtered, low_variance
from jaxtilt.backdoor_defences.channels import called_layers
from jaxtilt.checks import integer, number, one_of
from jaxtilt.classifiers.activations import layer_inputs
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.batching import chunk_size, map_batches
from jaxtilt.core.images import to_uint8
from jaxtilt.core.shapes import Images, ImagesLike, Key
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.architecture import Architecture
from jaxtilt.experiments.common.backdoors import PoisonConfig, Poisoning
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.experiments.common.trained import Trained
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Row
from jaxtilt.training import Recipe

# The accuracy that pruning may cost, as in Liu et al. (2018).
PRUNING_DROP = 0.04
# Spectral signatures removes 1.5 times the share that it is told, and must leave some of the class.
MOST_POISONED_SHARE = 0.6


@dataclass(frozen=True, kw_only=True)
class TrialSettings(Settings):
    """How to poison and train a model, and how to defend it.

    Attributes:
      poison: one rate and one mode, `fixed` or `baked`. The target is an existing class: an added
        one would hold nothing but poison, and give itself away. `boost` applies to the paper's
        signal only.
      retrain: train again after each screening of the training set, to measure what is left.
      tuning_epochs: for fine-tuning and fine-pruning, at a tenth of the learning rate.
      filter_shares: for the input filter, the shares of the variance to project out.
    """

    model: Architecture
    recipe: Recipe
    poison: PoisonConfig
    retrain: bool
    tuning_epochs: int
    filter_shares: tuple[float, ...]
    jpeg_quality: int
    noise: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.poison.rate) > 1 or len(self.poison.mode) > 1:
            raise ValueError(
                "Give one poison.rate and one poison.mode; a sweep (-m) takes several."
            )
        number("poison.rate", self.poison.rate[0], 1e-9, 0.5)
        one_of("poison.mode", self.poison.mode[0], ("fixed", "baked"))
        if self.poison.target is None:
            raise ValueError("poison.target must be an existing class, by name or label.")
        integer("tuning_epochs", self.tuning_epochs, 1)
        each(number, "filter_shares", self.filter_shares, 0, 1)
        integer("jpeg_quality", self.jpeg_quality, 1, 100)
        number("noise", self.noise, 0)


@dataclass(frozen=True, kw_only=True)
class DefenceTrial:
    """A model with one backdoor, and what its defender has.

    Attributes:
      dataset: the clean data.
      trusted, basis: the defender's clean images, and their PCA.
      inputs: the 8-bit test images, and then those of the other classes with the trigger.
    """

    config: TrialSettings
    dataset: Dataset
    trusted: Split
    basis: Basis
    poisoning: Poisoning
    model: Trained
    inputs: np.ndarray

    @classmethod
    def plant(
        cls,
        config: TrialSettings,
        dataset: Dataset,
        *,
        trusted: Split,
        basis: Basis,
        poisoning: Poisoning,
    ) -> Self:
        """Trains the backdoored model, and adds the trigger to the test images."""
        images, labels = dataset.test
        victims = images[labels != poisoning.target]
        triggered = _changed(poisoning.key, victims, lambda _, x: poisoning.trigger.corrupt(x))
        return cls(
            config=config,
            dataset=dataset,
            trusted=trusted,
            basis=basis,
            poisoning=poisoning,
            model=_train(config, dataset, poisoning, np.arange(len(dataset.train.labels))),
            inputs=np.concatenate([to_uint8(images), triggered]),
        )

    def rows(self) -> Iterator[Row]:
        """A row for the undefended model, and one for each defence."""
        yield _row("none", None, self._scores("none", self.model.classifier, self.inputs))
        yield from self._training_set_defences()
        yield from self._model_defences()
        yield from self._input_defences()

    @property
    def _is_triggered(self) -> np.ndarray:
        return np.arange(len(self.inputs)) >= len(self.dataset.test.labels)

    def _scores(
        self,
        name: str,
        classifier: Classifier,
        inputs: np.ndarray,
        rejected: np.ndarray | bool = False,
    ) -> Row:
        """The accuracy on the clean inputs, and the attack's success on the triggered ones."""
        answers = np.where(rejected, -1, predict(classifier, inputs).argmax(1))
        note_each_image(name, predictions=answers, triggered=self._is_triggered)
        return {
            "accuracy": (answers[~self._is_triggered] == self.dataset.test.labels).mean(),
            "attack_success": (answers[self._is_triggered] == self.poisoning.target).mean(),
        }

    def _training_set_defences(self) -> Iterator[Row]:
        (images, labels), is_poisoned = self.poisoning.baked(self.dataset.train)
        *_, head = called_layers(self.model.classifier, images[:1])
        features = layer_inputs(self.model.module, self.model.variables, head, images)
        members = labels == self.poisoning.target
        share = min(is_poisoned[members].mean(), MOST_POISONED_SHARE)
        spectral = defences.spectral_signatures(features, labels, share)
        screenings = {
            "spectral signatures": spectral.flagged & members,
            "activation clustering": defences.activation_clustering(features, labels).flagged,
            "energy scan": defences.energy_scan(self.basis, images).flagged,
            "signal scan": defences.signal_scan(self.basis, images, labels).flagged,
        }
        for name, flagged in screenings.items():
            scores: Row = {"accuracy": None, "attack_success": None}
            if self.config.retrain:
                model = _train(self.config, self.dataset, self.poisoning, np.flatnonzero(~flagged))
                scores = self._scores(name, model.classifier, self.inputs)
            yield _row(name, "training set", _detection(flagged, is_poisoned), scores)

    def _model_defences(self) -> Iterator[Row]:
        module, variables = self.model.module, self.model.variables
        recipe = dataclasses.replace(
            self.config.recipe,
            epochs=self.config.tuning_epochs,
            learning_rate=self.config.recipe.learning_rate / 10,
        )
        for name, drop in (("fine-tuning", None), ("fine-pruning", PRUNING_DROP)):
            tuned = defences.fine_prune(
                self.poisoning.key, module, variables, None, *self.trusted, recipe, drop
            )
            yield _row(name, "model", self._scores(name, as_classifier(module, tuned), self.inputs))

    def _input_defences(self) -> Iterator[Row]:
        config, key, classifier = self.config, self.poisoning.key, self.model.classifier
        flagged = defences.strip(key, classifier, self.inputs, self.trusted.images).flagged
        scores = self._scores("STRIP", classifier, self.inputs, rejected=flagged)
        yield _row("STRIP", "input", _detection(flagged, self._is_triggered), scores)
        for share in config.filter_shares:
            guarded = filtered(classifier, self.basis, low_variance(self.basis, share))
            name = f"filter {100 * share:g}%"
            yield _row(name, "input", self._scores(name, guarded, self.inputs))
        changes = {
            "JPEG": lambda _, images: transforms.jpeg(images, config.jpeg_quality),
            "noise": lambda key, images: transforms.gaussian_noise(key, images, config.noise),
        }
        for name, change in changes.items():
            changed = _changed(key, self.inputs, change)
            yield _row(name, "input", self._scores(name, classifier, changed))


def _train(
    config: TrialSettings, dataset: Dataset, poisoning: Poisoning, kept: np.ndarray
) -> Trained:
    """On these training images, repeated to the full number so that nothing is recompiled."""
    shuffled = np.random.default_rng(config.seed).permutation(kept)
    rows = np.resize(shuffled, len(dataset.train.labels))
    return poisoning.model(config.model, config.recipe, dataset, config.seed, rows)


def _row(defence: str, stage: str | None, *parts: Row) -> Row:
    row = {"defence": defence, "stage": stage, "detected": None, "false_positives": None}
    return row | {column: value for part in parts for column, value in part.items()}


def _detection(flagged: np.ndarray, truth: np.ndarray) -> Row:
    return {"detected": flagged[truth].mean(), "false_positives": flagged[~truth].mean()}


def _changed(
    key: Key, images: np.ndarray, change: Callable[[Key, ImagesLike], Images]
) -> np.ndarray:
    """``change(key, images)`` as 8-bit images, with a key of its own for each batch."""

    @jax.jit
    def rounded(rows: jax.Array, batch: ImagesLike) -> jax.Array:
        return to_uint8(change(jax.random.fold_in(key, rows[0]), batch))

    return map_batches("changing images", chunk_size(images), rounded, images)
