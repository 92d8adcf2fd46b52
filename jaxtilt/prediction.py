"""Running a classifier over any number of images: its logits, accuracy and temperature."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.batching import map_batches
from jaxtilt.checks import number, traced, tracing
from jaxtilt.classifier import (
    PROBABILITIES,
    Classifier,
    are_probabilities,
    as_classifier,
    logits,
    scaled,
)
from jaxtilt.devices import on_cpu
from jaxtilt.goals import check_classes, labelled
from jaxtilt.images import Array, as_float, checked


def predict(classifier: Classifier, images: Array, key: jax.Array | None = None) -> Any:
    """Logits for any number of images, in bounded memory. A randomised model needs `key`."""
    classifier, images = as_classifier(classifier), checked(images)
    if not len(images):
        raise ValueError("there are no images to classify")
    if tracing():
        return logits(classifier, as_float(images), key)
    size = batch_size(classifier, images, gradients=False)
    return map_batches("classifying", size, partial(_predict, classifier, key), images)


def accuracy(
    classifier: Classifier, images: Array, labels: Array, key: jax.Array | None = None
) -> Any:
    """The fraction of images whose prediction is their label."""
    return correct(classifier, images, labels, key).mean()


def correct(
    classifier: Classifier, images: Array, labels: Array, key: jax.Array | None = None
) -> Any:
    """For each image, whether its prediction is its label."""
    images, labels = labelled(images, labels)
    scores = predict(classifier, images, key)
    check_classes(labels, scores.shape[1])
    return scores.argmax(-1) == labels


def calibrate(
    classifier: Classifier, images: Array, confidence: float = 0.95, key: jax.Array | None = None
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
        if not np.isfinite(scores).all():
            raise ValueError("the classifier returns NaN or infinite logits")
        if are_probabilities(scores):
            raise ValueError(PROBABILITIES)
    factor, reached = _inverse_temperature(scores, confidence)
    if not traced(reached) and abs(float(reached) - confidence) > 1e-3:
        raise ValueError(
            f"no temperature gives a median confidence of {confidence:g} "
            f"(the nearest is {float(reached):.3f})"
        )
    return factor


def batch_size(classifier: Classifier, images: Any, *, gradients: bool = True) -> int:
    """How many images to give the model at once, judged by the size of its activations.

    A CPU is fastest while they fit its cache. An accelerator needs enough of them to fill it. Each
    call also reads all the weights, so the activations should outweigh those.
    """
    one = jax.ShapeDtypeStruct((1, *images.shape[1:]), jnp.float32)
    budget, least, most = (2**21, 4, 128) if on_cpu() else (2**29, 4, 1024)
    more = 1 if gradients else 2
    weights = sum(np.size(leaf) for leaf in jax.tree.leaves(classifier))
    size = max(more * budget, 8 * weights) // max(
        _footprint.eval_shape(classifier, one).shape[0], 1
    )
    return 1 << (min(max(size, more * least), more * most).bit_length() - 1)


@jax.jit
def _footprint(classifier: Classifier, image: jax.Array) -> jax.Array:
    """An empty array as long as one image's activations. It is only traced, and jit keeps that."""

    def count(jaxpr: Any) -> int:
        shapes = [getattr(v.aval, "shape", ()) for eqn in jaxpr.eqns for v in eqn.outvars]
        inner = [p for eqn in jaxpr.eqns for p in eqn.params.values() if hasattr(p, "eqns")]
        return sum(int(np.prod(s)) for s in shapes if s[:1] == (1,)) + sum(map(count, inner))

    jaxpr = jax.make_jaxpr(lambda x: logits(classifier, x, jax.random.key(0)))(image)
    return jnp.empty((min(count(jaxpr), 2**30), 0))


@jax.jit
def _predict(classifier: Classifier, key: Any, rows: jax.Array, images: Array) -> jax.Array:
    key = None if key is None else jax.random.fold_in(key, rows[0])
    return logits(classifier, as_float(images), key)


@jax.jit
def _inverse_temperature(scores: jax.Array, confidence: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Bisect its logarithm: the median confidence only grows with it."""
    gaps = scores - scores.max(-1, keepdims=True)

    def median(log_factor: jax.Array) -> jax.Array:
        return jnp.median(1 / jnp.exp(gaps * jnp.exp(log_factor)).sum(-1))

    def halve(i: jax.Array, middle: jax.Array) -> jax.Array:
        return middle + jnp.where(median(middle) < confidence, 20.0, -20.0) * 0.5**i

    best = jax.lax.fori_loop(0, 26, halve, jnp.float32(0))
    return jnp.exp(best), median(best)
