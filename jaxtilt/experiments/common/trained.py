"""Trained models and fitted bases: made once, cached, and resumed after an interruption."""

import dataclasses
import logging
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from flax import linen as nn

from jaxtilt import store, training
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.files import MODEL_FILE
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.shapes import Key, PyTree
from jaxtilt.data import Dataset
from jaxtilt.experiments.common import journal
from jaxtilt.experiments.common.architecture import Architecture, Finished, module_for
from jaxtilt.experiments.common.caching import REVISION
from jaxtilt.experiments.common.model_keys import evaluation_key, training_key
from jaxtilt.report import Row
from jaxtilt.report.output.records import write_csv
from jaxtilt.training import Recipe, Transform
from jaxtilt.training.collapse import Fallback

CHECKPOINT_FILE, FALLBACK_FILE = "checkpoint.safetensors", "fallback.safetensors"
# Checkpoints take at most this share of the training time.
CHECKPOINT_SHARE = 0.03
# A model is dead if none of its logits varies by more than this over so many training images.
DEAD_SPREAD = 1e-3
DEAD_SAMPLE = 64

Metrics = Row
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Trained(Model):
    """A model, the metrics of each of its epochs, and whether it came from the cache."""

    history: Sequence[Metrics]
    reused: bool

    @property
    def seconds(self) -> float:
        """The time that training took, with its compilation."""
        return round(sum(epoch["seconds"] for epoch in self.history), 1)

    def save_history(self, path: Path) -> None:
        """Writes a CSV file with a line for each epoch."""
        write_csv(path, self.history)


def trained_model(
    model: Architecture | Finished,
    recipe: Recipe,
    dataset: Dataset,
    seed: int,
    *,
    transform: Transform | None = None,
    variant: Mapping[str, object] | None = None,
    initial: PyTree = None,
    monitor: Callable[[Classifier], Metrics] | None = None,
    retries: int = 2,
) -> Trained:
    """Train on `dataset.train`, or go on with, or fetch, the same run.

    Args:
        model, recipe, dataset, seed: what to train, how and on what.
        transform: the batch transform, as a pytree. Its arrays are part of the cache key.
        variant: the rest of the key: the transform's name and its static settings.
        initial: variables to start from, in place of fresh ones.
        monitor: more metrics for each epoch, from the model as it then is.
        retries: how often to start again at a tenth of the learning rate, if ordinary training
            leaves a model that ignores its input. A rate that suits small images can kill every
            ReLU on large ones.
    """
    if transform is not None and not variant:
        raise ValueError("a transform needs a variant that names it, for the cache key")
    module, shape = module_for(model, dataset), dataset.train.images.shape[1:]
    if isinstance(model, Finished):
        initial, code = model.model.variables, evaluation_key(model.model)
    else:
        code = training_key(module, len(dataset.classes), shape)
    settings = {
        "revision": REVISION,
        "model": code,
        "recipe": dataclasses.asdict(recipe),
        "data": [dataset.fingerprint, list(dataset.classes)],
        "seed": seed,
        "variant": variant,
    }
    with store.cache_entry("models", settings, (transform, initial)) as folder:
        name = f"{model.name}-seed{seed}-{folder.name[:6]}"
        if found := store.fetch(folder / MODEL_FILE, "model"):
            trained = Trained.unpack(found, module, history=found.notes["history"], reused=True)
            _announce(name, trained.history)
        else:
            blank = Trained(module, initial, dataset.classes, shape, history=[], reused=False)
            key = jax.random.key(seed)
            trained = _train(name, folder, blank, recipe, dataset, key, transform, monitor)
            trained.save(folder / MODEL_FILE, history=trained.history)
            if not jax.process_index():
                for unfinished in (CHECKPOINT_FILE, FALLBACK_FILE):
                    (folder / unfinished).unlink(missing_ok=True)
    accuracy, labels = trained.history[-1]["train_accuracy"], dataset.train.labels
    if accuracy >= np.bincount(labels).max() / len(labels) + 0.01:
        return trained
    if retries and transform is None and _is_dead(trained, dataset.train.images):
        gentler = dataclasses.replace(recipe, learning_rate=recipe.learning_rate / 10)
        _logger.warning(
            f"At recipe.learning_rate={recipe.learning_rate:g} the model came to ignore its input, "
            f"so one trained at {gentler.learning_rate:g} takes its place."
        )
        return trained_model(
            model, gentler, dataset, seed, initial=initial, monitor=monitor, retries=retries - 1
        )
    _logger.warning(
        f"The model gets only {accuracy:.1%} of its training images right, hardly more than "
        "by guessing. Try a lower recipe.learning_rate, or more recipe.epochs."
    )
    return trained


def reused(models: Iterable[Model | None], basis: bool = False) -> list[str]:
    """A result's list of what came from the cache."""
    model = any(isinstance(model, Trained) and model.reused for model in models)
    return [name for name, is_reused in (("model", model), ("basis", basis)) if is_reused]


def _is_dead(model: Model, images: np.ndarray) -> bool:
    sample = images[:: max(len(images) // DEAD_SAMPLE, 1)]
    spread = np.ptp(predict(model.classifier, sample), axis=0).max()
    return bool(spread < DEAD_SPREAD and (sample != sample[0]).any())


def _announce(name: str, epochs: Sequence[Metrics]) -> None:
    """Watchers get the whole curve, also where it comes from the cache."""
    for metrics in epochs:
        journal.note_epoch({"model": name, **metrics})


def _train(
    name: str,
    folder: Path,
    trained: Trained,
    recipe: Recipe,
    dataset: Dataset,
    key: Key,
    transform: Transform | None,
    monitor: Callable[[Classifier], Metrics] | None,
) -> Trained:
    checkpoint, log = folder / CHECKPOINT_FILE, folder / "metrics.csv"
    state = training.start(key, trained.module, dataset.train.images, recipe, trained.variables)
    history: list[Metrics] = []
    fallback = Fallback()
    if found := store.fetch(folder / FALLBACK_FILE, "checkpoint"):
        fallback = Fallback(store.restore(state.variables, found.arrays), found.notes["accuracy"])
    if found := store.fetch(checkpoint, "checkpoint"):
        state, history = store.restore(state, found.arrays), found.notes["history"]
    _announce(name, history)
    resumed = f" from epoch {len(history) + 1}" if history else ""
    print(f"Training{resumed}; each epoch adds a line to {log}", file=sys.stderr)

    run = training.epochs(
        key, trained.module, *dataset.train, recipe, transform=transform, state=state
    )
    began = next_save = time.monotonic()
    for state, metrics in run:
        metrics["seconds"] = round(time.monotonic() - began, 3)
        last = metrics["epoch"] == recipe.epochs
        if fallback.offer(state.variables, metrics) and not jax.process_index():
            notes = {"accuracy": fallback.accuracy}
            store.save(folder / FALLBACK_FILE, "checkpoint", fallback.variables, notes)
        if monitor or last:
            kept = fallback.final(state.variables, metrics) if last else state.variables
            # Through the host, so that the weights are tied to no mesh.
            variables = jax.device_put(jax.tree.map(np.array, nn.unbox(kept)))
            trained = dataclasses.replace(trained, variables=variables)
        history.append({**metrics, **(monitor(trained.classifier) if monitor else {})})
        if not jax.process_index():
            write_csv(log, history)  # To follow the run. The checkpoint holds the copy that counts.
        now = time.monotonic()
        if not last and not jax.process_index() and now >= next_save:
            store.save(checkpoint, "checkpoint", state, {"history": history})
            next_save = now + (time.monotonic() - now) / CHECKPOINT_SHARE
        _announce(name, history[-1:])
        began = time.monotonic()
    return dataclasses.replace(trained, history=history)
