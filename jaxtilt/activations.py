"""Capturing what a layer receives, to fit the basis of a hidden layer or of a convolution."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct

from jaxtilt.checks import static_integer
from jaxtilt.classifier import Classifier, as_classifier, preprocessed
from jaxtilt.images import Array, checked
from jaxtilt.modules import is_nnx
from jaxtilt.prediction import predict
from jaxtilt.trees import linear_layer

# The most values in a sample of patches, and in the patches that are held at once.
PATCH_VALUES = 2**25


def layer_inputs(model: Any, variables: Any, layer: str, images: Array, **options: Any) -> Any:
    """The vectors that a layer receives for `images`, one per row, ready for `fit_pca`.

    `model`, `variables` and `options` are as for `as_classifier`; an NNX model may pass None for
    `variables`. A dense layer that is applied to several tokens or positions gives a row for each.
    A convolution gives its patches, padding included; beyond 2**25 values, a seeded sample of them.
    """
    classifier = as_classifier(model, variables, **options)
    found = linear_layer(model if is_nnx(model) else variables, layer)
    tap = _Tap(classifier, found.name, _record_nnx if is_nnx(model) else _record_linen)
    if found.kernel.ndim == 2:
        return predict(tap, images).reshape(-1, len(found.matrix))
    return _sample(tap, images, len(found.matrix))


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
    record: Callable[..., None] = struct.field(pytree_node=False)

    def __call__(self, images: jax.Array) -> jax.Array:
        seen: list[jax.Array] = []
        self.record(self.classifier, self.layer, images, seen)
        if not seen:
            raise ValueError(f"the model never calls its layer {self.layer!r}")
        return jnp.concatenate([inputs.reshape(len(images), -1) for inputs in seen], axis=1)


@struct.dataclass
class _Patches:
    """A convolution's patches are its output under the identity kernel, whatever its geometry."""

    conv: nn.Conv = struct.field(pytree_node=False)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        kernel = _identity((*self.conv.kernel_size, inputs.shape[-1]))  # type: ignore[misc]
        copier = self.conv.clone(
            parent=None,
            name=None,
            features=kernel.shape[-1],
            use_bias=False,
            dtype=jnp.float32,
            precision="highest",
            conv_general_dilated=None,
        )
        patches: Any = copier.apply({"params": {"kernel": kernel}}, inputs)
        return patches.reshape(len(inputs), -1)


def _identity(patch: Sequence[int]) -> jax.Array:
    return jnp.eye(math.prod(patch), dtype=jnp.float32).reshape(*patch, -1)


def _sample(tap: Classifier, images: Array, width: int) -> np.ndarray:
    images = checked(images)
    one = jax.ShapeDtypeStruct((1, *images.shape[1:]), jnp.float32)
    parts = math.ceil(len(images) * jax.eval_shape(lambda x: tap(x), one).size / PATCH_VALUES)
    random, rows = np.random.default_rng(0), []
    for part in np.array_split(np.asarray(images), max(min(parts, len(images)), 1)):
        patches = predict(tap, part).reshape(-1, width)
        rows.append(patches[random.random(len(patches)) * parts < 1])
    return np.concatenate(rows)


def _check_plain(module: Any, plain: Any, layer: str) -> None:
    if not isinstance(module, plain) or module.feature_group_count != 1:
        raise ValueError(f"{layer!r} is not a plain convolution: it is grouped or transposed")


def _record_linen(classifier: Any, layer: str, images: jax.Array, seen: list[jax.Array]) -> None:
    def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        module = context.module
        if context.method_name == "__call__" and "/".join(module.path) == layer:
            inputs = arguments[0] if arguments else keywords["inputs"]
            if hasattr(module, "kernel_size"):
                _check_plain(module, nn.Conv, layer)
                inputs = _Patches(module)(inputs)
            seen.append(inputs)
        return call(*arguments, **keywords)

    with nn.intercept_methods(intercept):
        classifier(images)


def _record_nnx(classifier: Any, layer: str, images: jax.Array, seen: list[jax.Array]) -> None:
    def multiply(inputs: jax.Array, *arguments: Any, **keywords: Any) -> jax.Array:
        seen.append(inputs)
        return jax.lax.dot_general(inputs, *arguments, **keywords)

    def convolve(inputs: jax.Array, kernel: jax.Array, *arguments: Any, **keywords: Any) -> Any:
        exact: Any = keywords | {"precision": "highest"}
        copier = _identity(kernel.shape[:-1]).astype(inputs.dtype)
        seen.append(jax.lax.conv_general_dilated(inputs, copier, *arguments, **exact))
        return jax.lax.conv_general_dilated(inputs, kernel, *arguments, **keywords)

    nnx, model = sys.modules["flax.nnx"], classifier.module()
    for path, module in nnx.iter_modules(model):
        if "/".join(map(str, path)) != layer:
            continue
        if hasattr(module, "kernel_size"):
            _check_plain(module, nnx.Conv, layer)
            module.conv_general_dilated = convolve
        else:
            module.dot_general = multiply
    model(images, **dict(classifier.options))
