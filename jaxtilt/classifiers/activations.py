"""Capturing what a layer receives, to fit the basis of a hidden layer or of a convolution."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct

from jaxtilt.checks import static_integer, traced
from jaxtilt.classifiers.adapters import Classifier, as_classifier, preprocessed
from jaxtilt.classifiers.layers import Layer, linear_layer, unsupported, with_layers
from jaxtilt.classifiers.prediction import predict
from jaxtilt.classifiers.taps import patches, tapped
from jaxtilt.core.images import Array, as_float, checked

# The most values in a sample of patches, and in the patches that are held at once.
PATCH_VALUES = 2**25
# A layer is tried on this many images, and may be off by this share. bfloat16 is off by 0.5%.
TRIED_IMAGES = 4
TOLERANCE = 0.03


def layer_inputs(model: Any, variables: Any, layer: str, images: Array, **options: Any) -> Any:
    """The vectors that a layer receives for `images`, one per row, ready for `fit_pca`.

    `model`, `variables` and `options` are as for `as_classifier`; an NNX model may pass None for
    `variables`. A dense layer that is applied to several tokens or positions gives a row for each.
    A convolution gives its patches, padding included; beyond 2**25 values, a seeded sample of them.
    A layer that does anything but multiply these by its stored kernel is refused.
    """
    classifier = as_classifier(model, variables, **options)
    found = check_layer(classifier, layer, images)
    tap = _Tap(classifier, found.name)
    if found.kernel.ndim == 2:
        return predict(tap, images).reshape(-1, len(found.matrix))
    return _sample(tap, images, len(found.matrix))


def check_layer(classifier: Any, name: str, images: Array) -> Layer:
    """The layer of an `as_classifier` module, if its output is its input times its stored kernel.

    It is tried with a random kernel, since the stored one may already be normalised or masked.
    """
    found = linear_layer(classifier.weights, name)
    kernel = np.random.default_rng(0).normal(0.5, 1, found.kernel.shape).astype(np.float32)
    bias = None if found.bias is None else jnp.zeros_like(found.bias)
    trial = Layer(found.name, jnp.asarray(kernel), bias)
    tried = classifier.holding(with_layers(classifier.weights, trial))
    few = checked(images)[:TRIED_IMAGES]
    if not len(few):
        raise ValueError("there are no images to give the layer")
    discrepancy = _discrepancy(tried, found.name, trial.kernel, few)
    if not traced(discrepancy) and discrepancy > TOLERANCE:
        raise unsupported(
            name,
            "its output is not its input times its stored kernel, as when the kernel is "
            "normalised, standardised, masked or has several output axes",
        )
    return found


def image_patches(
    images: Array,
    size: int,
    stride: int = 1,
    padding: int | str = "SAME",
    before: Callable[[jax.Array], jax.Array] | None = None,
) -> np.ndarray:
    """`layer_inputs` for a convolution in a model that is not a Flax module.

    Args:
        images: shape ``(N, rows, columns[, channels])``.
        size, stride, padding: the convolution's. Zero padding matters: it excites directions that
            are flat inside an image.
        before: what the model does to the images before the convolution, such as normalising them.

    >>> image_patches(jnp.arange(4.0).reshape(1, 2, 2, 1) / 4, 2, padding="VALID").tolist()
    [[0.0, 0.25, 0.5, 0.75]]
    """
    images, size = checked(images), static_integer("size", size, 1)
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4:
        raise ValueError(f"images need the shape (N, rows, columns, channels), not {images.shape}")
    conv = nn.Conv(1, (size, size), static_integer("stride", stride, 1), padding)
    before = jnp.asarray if before is None else before
    one = jax.ShapeDtypeStruct((1, *images.shape[1:]), jnp.float32)
    channels = jax.eval_shape(before, one).shape[3]
    return _sample(preprocessed(_Patches(conv), before), images, size**2 * channels)


@struct.dataclass
class _Tap:
    classifier: Classifier
    layer: str = struct.field(pytree_node=False)

    def __call__(self, images: jax.Array) -> jax.Array:
        calls = tapped(self.classifier, self.layer, images)
        return jnp.concatenate([call.inputs.reshape(len(images), -1) for call in calls], axis=1)


@struct.dataclass
class _Patches:
    conv: nn.Conv = struct.field(pytree_node=False)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return patches(self.conv, inputs).reshape(len(inputs), -1)


@partial(jax.jit, static_argnums=1)
def _discrepancy(classifier: Any, layer: str, kernel: jax.Array, images: Array) -> jax.Array:
    """How far the layer's outputs are from its inputs times `kernel`, as a share of them."""
    inputs, outputs = tapped(classifier, layer, as_float(images))[0]
    matrix = kernel.reshape(-1, kernel.shape[-1])
    if inputs.size * matrix.shape[1] != outputs.size * len(matrix) or inputs.size % len(matrix):
        return jnp.float32(jnp.inf)
    expected = (inputs.reshape(-1, len(matrix)) @ matrix).ravel()
    return jnp.linalg.norm(outputs.ravel() - expected) / jnp.linalg.norm(expected)


def _sample(tap: Classifier, images: Array, width: int) -> np.ndarray:
    images = checked(images)
    one = jax.ShapeDtypeStruct((1, *images.shape[1:]), jnp.float32)
    parts = math.ceil(len(images) * jax.eval_shape(lambda x: tap(x), one).size / PATCH_VALUES)
    random, rows = np.random.default_rng(0), []
    for part in np.array_split(np.asarray(images), max(min(parts, len(images)), 1)):
        found = predict(tap, part).reshape(-1, width)
        rows.append(found[random.random(len(found)) * parts < 1])
    return np.concatenate(rows)
