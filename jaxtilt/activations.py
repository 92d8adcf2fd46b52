"""Capturing what a dense layer receives, to fit the basis of a hidden layer."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct

from jaxtilt.classifier import Classifier, as_classifier, is_nnx, predict
from jaxtilt.images import Array
from jaxtilt.trees import dense_layer


def layer_inputs(model: Any, variables: Any, layer: str, images: Array, **options: Any) -> Any:
    """The vectors that a dense layer receives for `images`, one per row, ready for `fit_pca`.

    `model`, `variables` and `options` are as for `as_classifier`; an NNX model may pass None for
    `variables`. A layer that is applied to several tokens or positions gives a row for each.
    """
    classifier = as_classifier(model, variables, **options)
    found = dense_layer(model if is_nnx(model) else variables, layer)
    tap = _Tap(classifier, found.name, _record_nnx if is_nnx(model) else _record_linen)
    return predict(tap, images).reshape(-1, len(found.kernel))


@struct.dataclass
class _Tap:
    classifier: Classifier
    layer: str = struct.field(pytree_node=False)
    record: Callable[..., None] = struct.field(pytree_node=False)

    def __call__(self, images: jax.Array) -> jax.Array:
        seen: list[jax.Array] = []
        self.record(self.classifier, self.layer, images, seen)
        if not seen:
            raise ValueError(f"the model never calls its layer {self.layer!r}")
        return jnp.concatenate([inputs.reshape(len(images), -1) for inputs in seen], axis=1)


def _record_linen(classifier: Any, layer: str, images: jax.Array, seen: list[jax.Array]) -> None:
    def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        if context.method_name == "__call__" and "/".join(context.module.path) == layer:
            seen.append(arguments[0] if arguments else keywords["inputs"])
        return call(*arguments, **keywords)

    with nn.intercept_methods(intercept):
        classifier(images)


def _record_nnx(classifier: Any, layer: str, images: jax.Array, seen: list[jax.Array]) -> None:
    def multiply(inputs: jax.Array, *arguments: Any, **keywords: Any) -> jax.Array:
        seen.append(inputs)
        return jax.lax.dot_general(inputs, *arguments, **keywords)

    model = classifier.module()
    for path, module in sys.modules["flax.nnx"].iter_modules(model):
        if "/".join(map(str, path)) == layer:
            module.dot_general = multiply
    model(images, **dict(classifier.options))
