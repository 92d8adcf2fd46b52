"""A model's part of a cache key.

A bundled module is known by its settings. Any other is known by the program that it lowers to, so
that an edit of its class, or of anything that it imports, gives a new key, and a comment does not.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from jaxtilt import store
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import predict
from jaxtilt.classifiers.snapshots import Snapshot, snapshot
from jaxtilt.core.shapes import Images, Key, PyTree
from jaxtilt.models.config import MODELS, ModelConfig
from jaxtilt.training import Batch, init_state, train_step

PROBES = 8


def training_key(module: nn.Module, classes: int, image_shape: Sequence[int]) -> object:
    """For what training makes of a module. It covers the initial weights and one whole step."""

    def first_step(key: Key, images: Images) -> PyTree:
        optimizer, labels = optax.sgd(1.0), jnp.zeros(len(images), int)
        state = init_state(key, module, optimizer, images)
        state, _ = train_step(key, module, optimizer, state, Batch.of(images, labels, classes))
        # Adversarial training also calls the model in evaluation mode.
        return state.variables, as_classifier(module, state.variables)(images)

    return _settings(module) or _digest(first_step, jax.random.key(0), _batch(image_shape))


def evaluation_key(model: Model) -> object:
    """For what is measured on a finished model. It covers everything but the weights' values."""

    def logits_and_gradient(weights: PyTree, images: Images) -> PyTree:
        logits, pull = jax.vjp(dataclasses.replace(model, variables=weights).classifier, images)
        return logits, pull(logits)

    batch = _batch(model.image_shape)
    return _settings(model.module) or _digest(logits_and_gradient, model.variables, batch)


def classifier_key(classifier: Classifier, images: np.ndarray) -> str:
    """For what is measured on any classifier of such images. It covers the weights too.

    Code outside JAX cannot be read, so it is known by its answers to the first of the images.
    """
    key = jax.random.key(0)
    if isinstance(classifier, Model) and (settings := _settings(classifier.module)):
        return store.digest([settings, repr(classifier.options)], classifier.variables)
    model = snapshot(classifier, images.shape[1:], key)

    def logits_and_gradient(model: Snapshot, images: Images, key: Key) -> PyTree:
        if model.access != Access.GRADIENTS:
            return model(images, key)
        logits, pull = jax.vjp(lambda images: model(images, key), images)
        return logits, pull(logits)

    program = _digest(logits_and_gradient, model, _batch(images.shape[1:]), key)
    answers = predict(classifier, images[:PROBES], key) if model.calls_back else None
    return store.digest(program, (model, answers))


def _settings(module: nn.Module) -> dict[str, object] | None:
    """Those of a bundled module. They name `carlini` only if set, as older entries lack it."""
    if type(module) not in MODELS.values():
        return None
    settings = dataclasses.asdict(ModelConfig.of(module))
    return {key: value for key, value in settings.items() if key != "carlini" or value}


def _digest(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    lowered = jax.jit(function).lower(*arguments)
    names = list(store.files.named(lowered.out_info))
    return hashlib.sha256(f"{names}{lowered.as_text()}".encode()).hexdigest()


def _batch(image_shape: Sequence[int]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((2, *image_shape), jnp.float32)
