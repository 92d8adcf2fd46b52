"""Distillation: train a student on a teacher's probabilities at a temperature.

As a defence it only appears to work. Training at T and testing at 1 multiplies the logits by about
T, the softmax saturates, and its gradient rounds to zero. The decision boundary stays where it was.

Papernot et al., "Distillation as a Defense to Adversarial Perturbations against Deep Neural
Networks" (2016).
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxtilt.checks import number
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.snapshots import Snapshot, logits, snapshot
from jaxtilt.core.batching import map_batches
from jaxtilt.core.images import Array, as_float, checked
from jaxtilt.cpu.rewriting import rewritten
from jaxtilt.training import Batch, Context, Transform

CLASSES_AT_ONCE = 10


def distillation(teacher: Classifier, temperature: float) -> Transform:
    """The batch transform that replaces the labels by ``softmax(teacher(images) / temperature)``.

    Give the student's recipe the same `temperature`. The teacher sees the augmented images, and
    the two models may differ in everything but their classes.
    """
    temperature = number("temperature", temperature, 0, strict=True)
    return Partial(_soften, as_classifier(teacher), temperature)


def sensitivity(classifier: Classifier, images: Array) -> np.ndarray:
    """For each image, the mean of ``|∂F_j / ∂x_i|`` over all probabilities F and values x.

    The softmax is float32 and is left to saturate, as it does for an attacker who uses it.
    """
    images = checked(images)
    measure = partial(_sensitivity, snapshot(classifier, images.shape[1:]))
    if not len(images):
        return np.zeros(0, np.float32)
    return map_batches("measuring sensitivity", 1, lambda _, x: measure(x), images)


def _soften(teacher: Classifier, temperature: jax.Array, context: Context, batch: Batch) -> Batch:
    targets = jax.nn.softmax(logits(teacher, batch.images, context.key) / temperature)
    if targets.shape != batch.targets.shape:
        raise ValueError(
            f"the teacher has {targets.shape[1]} classes and the student {batch.targets.shape[1]}"
        )
    return batch._replace(targets=targets)


@programs.jit
def _sensitivity(classifier: Snapshot, image: jax.Array) -> jax.Array:
    """For a batch of one."""

    def model(x: jax.Array) -> jax.Array:
        return rewritten(lambda x: jax.nn.softmax(logits(classifier, x))[0], x)

    outputs, pull = jax.vjp(model, as_float(image))
    rows = jnp.eye(len(outputs), dtype=outputs.dtype)
    means = jax.lax.map(lambda row: jnp.abs(pull(row)[0]).mean(), rows, batch_size=CLASSES_AT_ONCE)
    return means.mean(keepdims=True)
