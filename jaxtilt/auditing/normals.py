"""The decision boundaries near each image, linearised."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.snapshots import logits
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import BatchLogits, Images, Key
from jaxtilt.cpu.rewriting import rewritten

RIVALS = 9
JITTER = 1 / 255
# A tie counts as this share of the smallest lead that is not one.
TIE = 1e-6


def boundary_normals(
    classifier: Classifier, images: Images, key: Key
) -> Float[jax.Array, "batch rivals *image"]:
    """For each image and rival class, the gradient of the prediction's lead, over that lead.

    One over its length is the distance to that rival's boundary. Gradients are taken up to a grey
    level away from the image, because a ReLU that is fed by a pixel at 0 has none there. Of more
    than ten classes, the rivals are those whose distance this jitter shows to be the least. A class
    that is masked by a very low or infinite logit is out of reach, and has a normal of zero.
    """
    images = as_float(images)
    noise = jax.random.uniform(key, images.shape, jnp.float32, -JITTER, JITTER)
    # Reflect at 0 and 1, where clipping would leave half of such pixels where they were.
    nearby = jnp.abs(1 - jnp.abs(1 - images - noise))

    def model(x: Images) -> BatchLogits:
        return logits(classifier, x, key)

    scores = model(images)
    moved, pull_back = jax.vjp(lambda x: rewritten(model, x), nearby)
    classes = scores.shape[1]
    winner = jax.nn.one_hot(scores.argmax(1), classes, dtype=jnp.float32)
    leads = scores.max(1, keepdims=True) - scores
    smallest = jnp.where(leads > 0, leads, jnp.inf).min(1, keepdims=True)
    leads = jnp.maximum(leads, TIE * smallest)

    shifts = jnp.where(jnp.isfinite(moved - scores), moved - scores, 0)
    change = jnp.abs((shifts * winner).sum(1, keepdims=True) - shifts)
    nearness = jnp.where(winner > 0, -1, (change + change.mean(1, keepdims=True)) / leads)
    _, rivals = jax.lax.top_k(nearness, min(RIVALS, classes - 1))

    pairs = winner[:, None] - jax.nn.one_hot(rivals, classes, dtype=jnp.float32)
    cotangents = pairs / jnp.take_along_axis(leads, rivals, 1)[..., None]
    return jax.vmap(lambda cotangent: pull_back(cotangent)[0], 1, 1)(cotangents)
