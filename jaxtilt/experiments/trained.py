"""Trained models and fitted bases: made once, cached, and resumed after an interruption."""

import csv
import dataclasses
import io
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxtilt import store, training
from jaxtilt.checkpoints import MODEL_FILE, Model, save_basis
from jaxtilt.classifier import Classifier
from jaxtilt.data import Dataset
from jaxtilt.models import ModelConfig
from jaxtilt.pca import Basis, fit_pca
from jaxtilt.training import Recipe, Transform

__all__ = ["ModelConfig", "Recipe", "Trained", "fitted_basis", "metrics_csv", "trained_model"]

# Raise this when the same settings would now give another model or basis.
REVISION = 1
# Checkpoints take at most this share of the training time.
CHECKPOINT_SHARE = 0.03

Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Trained(Model):
    """A model, the metrics of each of its epochs, and whether it came from the cache."""

    history: Sequence[Metrics]
    reused: bool


def trained_model(
    model: ModelConfig,
    recipe: Recipe,
    dataset: Dataset,
    seed: int,
    *,
    transform: Transform | None = None,
    variant: Mapping[str, Any] | None = None,
    initial: Any = None,
    monitor: Callable[[Classifier], Metrics] | None = None,
) -> Trained:
    """Train on `dataset.train`, or go on with, or fetch, the same run.

    Args:
        model, recipe, dataset, seed: what to train, how and on what.
        transform: the batch transform, as a pytree. Its arrays are part of the cache key.
        variant: the rest of the key: the transform's name and its static settings.
        initial: variables to start from, in place of fresh ones.
        monitor: more metrics for each epoch, from the model as it then is.
    """
    if transform is not None and not variant:
        raise ValueError("a transform needs a variant that names it, for the cache key")
    settings = {
        "revision": REVISION,
        "model": dataclasses.asdict(ModelConfig.of(model.build(2))),
        "recipe": dataclasses.asdict(recipe),
        "data": [dataset.fingerprint, list(dataset.classes)],
        "seed": seed,
        "variant": variant,
    }
    with store.cache_entry("models", settings, (transform, initial)) as folder:
        if found := store.fetch(folder / MODEL_FILE, "model"):
            return Trained.unpack(found, history=found.notes["history"], reused=True)
        shape = dataset.train.images.shape[1:]
        blank = Trained(
            model.build(len(dataset.classes)), initial, dataset.classes, shape, [], False
        )
        trained = _train(folder, blank, recipe, dataset, jax.random.key(seed), transform, monitor)
        trained.save(folder / MODEL_FILE, history=trained.history)
        if not jax.process_index():
            (folder / "checkpoint.safetensors").unlink(missing_ok=True)
        return trained


def fitted_basis(dataset: Dataset) -> tuple[Basis, bool]:
    """The PCA basis of the training images, and whether it came from the cache."""
    with store.cache_entry("bases", {"revision": REVISION, "data": dataset.fingerprint}) as folder:
        if found := store.fetch(folder / "basis.safetensors", "basis"):
            return jax.tree.map(jnp.asarray, Basis(**found.arrays)), True
        basis = fit_pca(dataset.train.images)
        save_basis(folder / "basis.safetensors", basis)
        return basis, False


def metrics_csv(history: Sequence[Metrics]) -> bytes:
    """One line for each epoch, under a header."""
    text = io.StringIO()
    columns = list(dict.fromkeys(name for metrics in history for name in metrics))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(history)
    return text.getvalue().encode()


def _train(
    folder: Path,
    trained: Trained,
    recipe: Recipe,
    dataset: Dataset,
    key: jax.Array,
    transform: Transform | None,
    monitor: Callable[[Classifier], Metrics] | None,
) -> Trained:
    checkpoint, log = folder / "checkpoint.safetensors", folder / "metrics.csv"
    state = training.start(key, trained.module, dataset.train.images, recipe, trained.variables)
    history: list[Metrics] = []
    if found := store.fetch(checkpoint, "checkpoint"):
        state, history = store.restore(state, found.arrays), found.notes["history"]
    resumed = f" from epoch {len(history) + 1}" if history else ""
    print(f"Training{resumed}; each epoch adds a line to {log}", file=sys.stderr)

    run = training.epochs(
        key, trained.module, *dataset.train, recipe, transform=transform, state=state
    )
    began = next_save = time.monotonic()
    for state, metrics in run:
        metrics["seconds"] = round(time.monotonic() - began, 3)
        last = metrics["epoch"] == recipe.epochs
        if monitor or last:
            # Through the host, so that the weights are tied to no mesh.
            variables = jax.tree.map(jnp.array, jax.device_get(state.variables))
            trained = dataclasses.replace(trained, variables=variables)
        history.append(metrics | dict(monitor(trained.classifier) if monitor else {}))
        if not jax.process_index():
            # In place, for `tail -f`. The checkpoint holds the copy that counts.
            with log.open("r+b" if log.exists() else "wb") as file:
                file.write(metrics_csv(history))
                file.truncate()
        if not last and not jax.process_index() and (now := time.monotonic()) >= next_save:
            store.save(checkpoint, "checkpoint", state, {"history": history})
            next_save = now + (time.monotonic() - now) / CHECKPOINT_SHARE
        began = time.monotonic()
    return dataclasses.replace(trained, history=history)
