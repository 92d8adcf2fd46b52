"""Running a classifier over any number of images: its logits, accuracy and temperature."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxtilt.checks import number, traced, tracing
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import Classifier, as_classifier, scaled
from jaxtilt.classifiers.external import External
from jaxtilt.classifiers.outputs import PROBABILITIES, are_finite, are_probabilities, check_finite
from jaxtilt.classifiers.snapshots import Snapshot, is_random, logits, snapshot
from jaxtilt.core import budgets, jaxprs
from jaxtilt.core.batching import chunk_size, filled_size, map_batches
from jaxtilt.core.images import Array, as_float, checked
from jaxtilt.core.labels import check_classes, labelled
from jaxtilt.core.shapes import (
    AnyArray,
    ImagesLike,
    Key,
    LabelsLike,
)
from jaxtilt.cpu.once import jit_once

# The fewest images that a pass with gradients is given. A pass without takes twice as many.
SMALLEST_BATCH = 4
# The activations of a model outside JAX are taken to be this many times its input.
UNSEEN_COPIES = 16


def predict(
    classifier: Classifier, images: ImagesLike, key: Key | None = None
) -> Float[AnyArray, "batch classes"]:
    """Logits for any number of images, in bounded memory. A randomised model needs `key`.

    They are computed in full float32, so that every device gives the same predictions.
    """
    images = checked(images)
    if not len(images):
        raise ValueError("there are no images to classify")
    if tracing():
        with jax.default_matmul_precision("highest"):
            return logits(as_classifier(classifier), as_float(images), key)
    if isinstance(classifier, External):
        # Tracing it would cost a query, to learn the number of classes.
        size = min(chunk_size(images), budgets.BATCH_IMAGES.here)
        starts = range(0, len(images), size)
        return np.concatenate([logits(classifier, images[i : i + size]) for i in starts])
    size = 2 * SMALLEST_BATCH
    if len(images) > size:
        size = batch_size(classifier, images, gradients=False, key=key)
    size = filled_size(size, len(images))

    def traced_for(count: int) -> Snapshot:
        return snapshot(classifier, images.shape[1:], key, count=count, derivatives=False)

    def run(model: Snapshot, count: int, part: ImagesLike, key: Key | None) -> np.ndarray:
        classify = partial(_predict, jax.device_put(model), key)
        return map_batches("classifying", count, classify, part)

    model, rest = traced_for(size), len(images) % size
    if not (model.calls_back and rest):
        return run(model, size, images, key)
    # A model outside JAX is sent no padding, so the last few images form a batch of their own.
    parts = [run(model, size, images[:-rest], key)] if len(images) > rest else []
    last_key = None if key is None else jax.random.fold_in(key, len(images))
    return np.concatenate([*parts, run(traced_for(rest), rest, images[-rest:], last_key)])


def accuracy(
    classifier: Classifier, images: ImagesLike, labels: LabelsLike, key: Key | None = None
) -> Float[AnyArray, ""]:
    """The fraction of images whose prediction is their label."""
    return correct(classifier, images, labels, key).mean()


def correct(
    classifier: Classifier, images: ImagesLike, labels: LabelsLike, key: Key | None = None
) -> Bool[AnyArray, " batch"]:
    """For each image, whether its prediction is its label."""
    images, labels = labelled(images, labels)
    scores = predict(classifier, images, key)
    check_classes(labels, scores.shape[1])
    if not traced(scores):
        check_finite(are_finite(scores))
    return (scores.argmax(-1) == labels) & are_finite(scores)


def calibrate(
    classifier: Classifier, images: ImagesLike, confidence: float = 0.95, key: Key | None = None
) -> Classifier:
    """The classifier at the temperature that makes its median confidence on `images` 0.95.

    Predictions do not change. An unsaturated softmax keeps gradients informative, and gives a
    confidence goal the same meaning for every model (Tanay et al. 2018, section 2).
    """
    return scaled(classifier, inverse_temperature(predict(classifier, images, key), confidence))


def inverse_temperature(scores: Array, confidence: float = 0.95) -> jax.Array:
    """The factor by which `calibrate` multiplies a classifier that gave these logits."""
    confidence = number("confidence", confidence, 0, 1, strict=True)
    if not traced(scores):
        check_finite(np.asarray(are_finite(scores)))
        if are_probabilities(scores):
            raise ValueError(PROBABILITIES)
    factor, reached = _inverse_temperature(scores, confidence)
    if not traced(reached) and abs(float(reached) - confidence) > 1e-3:
        raise ValueError(
            f"no temperature gives a median confidence of {confidence:g} "
            f"(the nearest is {float(reached):.3f})"
        )
    return factor


def batch_size(
    classifier: Classifier, images: ImagesLike, *, gradients: bool = True, key: Key | None = None
) -> int:
    """How many images to give the model at once, judged by the size of its activations.

    A CPU is fastest while they fit its cache. An accelerator needs enough of them to fill it. Each
    call also reads all the weights, so the activations should outweigh those.
    """
    key = jax.random.key(0) if key is None and is_random(classifier) else key
    model = snapshot(classifier, images.shape[1:], key, derivatives=False)
    budget, most = budgets.BATCH_ACTIVATIONS.here, budgets.BATCH_IMAGES.here
    more = 1 if gradients else 2
    weights = sum(np.size(leaf) for leaf in jax.tree.leaves(model))
    size = max(more * budget, 8 * weights) // max(_footprint(model), 1)
    return 1 << (min(max(size, more * SMALLEST_BATCH), more * most).bit_length() - 1)


def _footprint(model: Snapshot) -> int:
    """How many activations one image gives rise to. A scan keeps those of every pass."""
    arrays = (
        (getattr(var.aval, "shape", ()), times)
        for equation, times in jaxprs.walk(model.program.trace.jaxpr)
        for var in equation.outvars
    )
    seen = sum(times * math.prod(shape) for shape, times in arrays if shape[:1] == (1,))
    return seen + (UNSEEN_COPIES * math.prod(model.shape) if model.calls_back else 0)


@programs.jit
def _predict(model: Snapshot, key: Key | None, rows: jax.Array, images: ImagesLike) -> jax.Array:
    return model(as_float(images), None if key is None else jax.random.fold_in(key, rows[0]))


@partial(jit_once, few=2**14)
def _inverse_temperature(scores: jax.Array, confidence: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Bisect its logarithm: the median confidence only grows with it."""
    gaps = scores - scores.max(-1, keepdims=True)

    def median(log_factor: jax.Array) -> jax.Array:
        return jnp.median(1 / jnp.exp(gaps * jnp.exp(log_factor)).sum(-1))

    def halve(i: jax.Array, middle: jax.Array) -> jax.Array:
        return middle + jnp.where(median(middle) < confidence, 20.0, -20.0) * 0.5**i

    best = jax.lax.fori_loop(0, 26, halve, jnp.float32(0))
    return jnp.exp(best), median(best)
