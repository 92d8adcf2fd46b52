"""Capturing what a layer receives, to fit the basis of a hidden layer or of a convolution."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxtilt.checks import static_integer, traced, tracing
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import as_classifier, as_model
from jaxtilt.classifiers.layers import Layer, UnsupportedLayerError, with_layers
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import batch_size
from jaxtilt.classifiers.taps import patches, tapped
from jaxtilt.core import budgets
from jaxtilt.core.batching import filled_size, map_batches
from jaxtilt.core.images import as_float, checked, flatten
from jaxtilt.core.shapes import Images, ImagesLike, PyTree, Scalar

# The most values in a sample of patches.
PATCH_VALUES = 2**25
# A layer is tried on this many images, and may be off by this share. bfloat16 is off by 0.5%.
TRIED_IMAGES = 4
TOLERANCE = 0.03

Rows = Float[np.ndarray, "rows inputs"]
Places = Int[np.ndarray, "batch most"]
RowsByImage = Float[jax.Array, "batch rows inputs"]


def layer_inputs(
    model: Any, variables: PyTree, layer: str, images: ImagesLike, **options: Any
) -> Rows:
    """The vectors that a layer receives for `images`, one per row, ready for `fit_pca`.

    A dense layer that is applied to several tokens or positions gives a row for each. A convolution
    gives its patches, padding included; beyond 2**25 values, a seeded sample of them. A layer that
    does anything but multiply these by its stored kernel is refused.

    >>> module, images = nn.Sequential([jnp.square, nn.Dense(2)]), jnp.full((1, 3), 0.5)
    >>> layer_inputs(module, module.init(jax.random.key(0), images), "layers_1", images).tolist()
    [[0.25, 0.25, 0.25]]

    Args:
        model, variables, options: as for `as_classifier`. A model that holds its weights takes None
            for `variables`.
        layer: the layer's name, or the end of its path.
        images: uint8, or floats in [0, 1].
    """
    images = checked(images)
    whole = as_model(as_classifier(model, variables, **options), images.shape[1:])
    if whole is None:
        raise TypeError("a plain function has no layers to read; for its first, use image_patches")
    found = check_layer(whole, layer, images)
    tap = Partial(partial(_rows, found.name, len(found.matrix)), whole.classifier)
    most = None if tracing() else batch_size(whole, images, gradients=False)
    return _gathered(tap, images, most, sample=found.kernel.ndim > 2)


def receives_pixels(model: Model, layer: str, images: ImagesLike) -> bool:
    """Whether the layer's input is the flattened image itself, so that they share a basis."""
    pixels = flatten(as_float(images[:TRIED_IMAGES]))
    if len(model.layer(layer).matrix) != pixels.shape[1]:
        return False
    return np.array_equal(layer_inputs(model, None, layer, images[:TRIED_IMAGES]), pixels)


def check_layer(model: Model, name: str, images: ImagesLike) -> Layer:
    """The model's layer of this name, if its output is its input times its stored kernel.

    It is tried with a random kernel, since the stored one may already be normalised or masked.
    """
    found = model.layer(name)
    kernel = np.random.default_rng(0).normal(0.5, 1, found.kernel.shape).astype(np.float32)
    bias = None if found.bias is None else jnp.zeros_like(found.bias)
    trial = Layer(found.name, jnp.asarray(kernel), bias)
    tried = dataclasses.replace(model.classifier, variables=with_layers(model.variables, trial))
    few = checked(images)[:TRIED_IMAGES]
    if not len(few):
        raise ValueError("there are no images to give the layer")
    discrepancy = _discrepancy(tried, found.name, trial.matrix, few)
    if not traced(discrepancy) and discrepancy > TOLERANCE:
        raise UnsupportedLayerError(
            name,
            "its output is not its input times its stored kernel, as when the kernel is "
            "normalised, standardised, masked or has several output axes",
        )
    return found


def image_patches(
    images: ImagesLike,
    size: int,
    stride: int = 1,
    padding: int | str = "SAME",
    before: Callable[[Images], Images] | None = None,
) -> Rows:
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

    def rows(batch: Images) -> RowsByImage:
        found = patches(conv, batch if before is None else before(batch))
        return found.reshape(len(batch), -1, found.shape[-1])

    return _gathered(Partial(rows), images, None, sample=True)


def _rows(layer: str, width: int, model: Model, images: Images) -> RowsByImage:
    calls = tapped(model, layer, images)
    return jnp.concatenate([call.inputs.reshape(len(images), -1, width) for call in calls], axis=1)


@partial(jax.jit, static_argnums=1)
def _discrepancy(
    model: Model, layer: str, matrix: Float[jax.Array, "inputs outputs"], images: ImagesLike
) -> Scalar:
    """How far the layer's outputs are from its inputs times `matrix`, as a share of them."""
    inputs, outputs = tapped(model, layer, as_float(images))[0]
    if inputs.size * matrix.shape[1] != outputs.size * len(matrix) or inputs.size % len(matrix):
        return jnp.float32(jnp.inf)
    expected = (inputs.reshape(-1, len(matrix)) @ matrix).ravel()
    return jnp.linalg.norm(outputs.ravel() - expected) / jnp.linalg.norm(expected)


def _gathered(
    tap: Callable[[Images], RowsByImage], images: ImagesLike, most: int | None, *, sample: bool
) -> Rows:
    """The rows of all images, from at most `most` images at a time.

    With `sample`, a random share of the rows is kept, which holds about `PATCH_VALUES` values.
    """
    if not len(images):
        raise ValueError("there are no images")
    one = jax.ShapeDtypeStruct((1, *images.shape[1:]), jnp.float32)
    _, count, width = jax.eval_shape(lambda x: tap(x), one).shape
    share = 1 / math.ceil(len(images) * count * width / PATCH_VALUES) if sample else 1
    places, kept = _places(len(images), count, share)
    with jax.default_matmul_precision("highest"):
        if tracing():
            return _chosen_rows(tap, images, places)[kept]  # type: ignore[return-value]
        fitting = max(budgets.BATCH_ACTIVATIONS.here // (count * width), 1)
        size = filled_size(min(fitting, most or fitting), len(images))
        program = programs.program(tap, one.update(shape=(size, *one.shape[1:])), derivatives=False)

    def run(_: np.ndarray, batch: np.ndarray, chosen: Places) -> RowsByImage:
        return _compiled_rows(program, batch, chosen)

    rows = map_batches("reading a layer", size, run, images, places)
    return rows.reshape(-1, width) if share == 1 else rows[kept]


def _places(images: int, count: int, share: float) -> tuple[Places, Bool[np.ndarray, "batch most"]]:
    """A random `share` of each image's `count` places, padded to one length, and the real ones."""
    random = np.random.default_rng(0)
    chosen = [np.flatnonzero(random.random(count) < share) for _ in range(images)]
    lengths = np.array([len(each) for each in chosen])
    real = np.arange(lengths.max()) < lengths[:, None]
    places = np.zeros(real.shape, np.int32)
    places[real] = np.concatenate(chosen)
    return places, real


def _chosen_rows(
    tap: Callable[[Images], RowsByImage], images: ImagesLike, places: Places
) -> RowsByImage:
    rows = tap(as_float(images)).astype(jnp.float32)
    return jnp.take_along_axis(rows, places[..., None], axis=1)


_compiled_rows = programs.jit(_chosen_rows)
