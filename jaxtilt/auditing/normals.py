"""The decision boundaries near each image, linearised."""

import jax
import jax.numpy as jnp

from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.snapshots import logits
from jaxtilt.core.images import as_float
from jaxtilt.cpu.rewriting import rewritten

RIVALS = 9
JITTER = 1 / 255


def boundary_normals(classifier: Classifier, images: jax.Array, key: jax.Array) -> jax.Array:
    """For each image and rival class, the gradient of the prediction's lead, over that lead.

    One over its length is the distance to that rival's boundary. The shape is
    ``(N, rivals, *image)``. Gradients are taken up to a grey level away from the image, because a
    ReLU that is fed by a pixel at 0 has none there. Of more than ten classes, the rivals are those
    whose distance this jitter shows to be the least.
    """
    images = as_float(images)
    noise = jax.random.uniform(key, images.shape, jnp.float32, -JITTER, JITTER)
    nearby = jnp.abs(1 - jnp.abs(1 - images - noise))

    def model(x: jax.Array) -> jax.Array:
        return logits(classifier, x, key)

    scores, (moved, pull) = model(images), jax.vjp(lambda x: rewritten(model, x), nearby)
    classes = scores.shape[1]
    winner = jax.nn.one_hot(scores.argmax(1), classes, dtype=jnp.float32)
    leads, moved = ((s * winner).sum(1, keepdims=True) - s for s in (scores, moved))
    leads = jnp.maximum(leads, 1e-6 * leads.max(1, keepdims=True) + 1e-30)
    change = jnp.abs(moved - leads)
    nearness = jnp.where(winner > 0, -1, (change + change.mean(1, keepdims=True)) / leads)
    rivals = jax.lax.top_k(nearness, min(RIVALS, classes - 1))[1]
    weights = (winner[:, None] - jax.nn.one_hot(rivals, classes, dtype=jnp.float32)) / (
        jnp.take_along_axis(leads, rivals, 1)[..., None]
    )
    return jax.vmap(lambda weight: pull(weight)[0], 1, 1)(weights)
