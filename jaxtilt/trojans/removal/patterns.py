"""Stand-ins for a trigger: small patterns, from sharp to smooth, that send images to a class.

The smallest such pattern is a fine checker, even where the true trigger is a picture. Unlearning
that alone leaves a smooth trigger working, so there is one search for each of several spectra.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Float

from jaxtilt.backdoors.triggers import Trigger
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.snapshots import Snapshot, snapshot
from jaxtilt.core.shapes import Count, Images, Scalar
from jaxtilt.cpu.rewriting import rewritten_for_training
from jaxtilt.trojans.removal.editing import BATCH
from jaxtilt.trojans.removal.examples import Batch, Examples, per_image

# A search's steps have the amplitude 1 / (frequency + KNEE) ** slope. Photographs have slope 1.
SLOPES, KNEE = (0.0, 0.5, 1.0, 1.5), 2
STEPS = 60
# A search's radius starts at this root mean square. It grows or shrinks at this rate until the
# pattern succeeds on this share of the images, or has the largest root mean square.
FIRST_SIZE, LARGEST_SIZE = 0.02, 0.1
GROWTH, WANTED_SUCCESS, SHRINKING = 0.15, 0.8, -0.3
# The steps, as shares of the radius.
FIRST_STEP, LAST_STEP = 0.35, 0.05
MOMENTUM = 0.8
# An image whose log-odds for the target exceed this hardly pulls on the pattern any more.
ENOUGH_ODDS = 1.0


def patterns(versions: Sequence[Classifier], target: int, examples: Examples) -> list[Trigger]:
    """For each spectrum, a pattern that works on all `versions` of a calibrated model.

    What fools the model as received and also a partly cleaned one is what is left of the backdoor,
    and not a weakness that the cleaning brought in (Wei et al. 2023). The last version sets the
    size.
    """
    shape, count = examples.shape, len(SLOPES)
    models = [jax.device_put(snapshot(version, shape, count=BATCH)) for version in versions]
    axes = tuple(range(1, min(len(shape), 2) + 1))
    spectra, root = _spectra(shape), math.sqrt(math.prod(shape))
    amplitudes = velocity = added = np.zeros((count, *shape), np.float32)
    radii = np.full(count, FIRST_SIZE * root)
    for length in np.linspace(FIRST_STEP, LAST_STEP, STEPS):
        images = examples.draw(BATCH) + added.repeat(BATCH // count, axis=0)
        velocity = MOMENTUM * velocity
        for model in models:
            gradients, hits = jax.device_get(_pull(model, images, target))
            pulls = gradients.reshape(count, -1, *shape).sum(1)
            velocity = velocity + _unit(spectra * scipy.fft.dctn(pulls, axes=axes, norm="ortho"))
        missing = WANTED_SUCCESS - hits.reshape(count, -1).mean(1)
        too_large = _lengths(added) > LARGEST_SIZE * root
        radii = radii * np.exp(GROWTH * np.where(too_large, SHRINKING, missing))
        amplitudes = amplitudes + per_image(length * radii, shape) * _unit(velocity)
        amplitudes = per_image(np.minimum(_lengths(amplitudes), radii), shape) * _unit(amplitudes)
        added = scipy.fft.idctn(spectra * amplitudes, axes=axes, norm="ortho")
    return [Trigger(np.zeros_like(pattern), pattern) for pattern in added]


@programs.jit
def _pull(model: Snapshot, images: Images, target: Count) -> tuple[Images, jax.Array]:
    """Each unclipped image's way towards the target, and whether it is there."""

    def gain(images: Images) -> tuple[Scalar, jax.Array]:
        logits = rewritten_for_training(model.__call__, jnp.clip(images, 0, 1))
        is_other = jnp.arange(model.classes) != target
        odds = logits[:, target] - jax.nn.logsumexp(logits, 1, where=is_other)
        return jax.nn.log_sigmoid(odds - ENOUGH_ODDS).sum(), logits.argmax(1) == target

    return jax.grad(gain, has_aux=True)(images)


def _spectra(shape: tuple[int, ...]) -> Batch:
    """Each search's weights for the cosine transform, with a mean square of one."""
    frequency = np.linalg.norm(np.indices(shape)[:2], axis=0)
    spectra = np.stack([(frequency + KNEE) ** -slope for slope in SLOPES]).astype(np.float32)
    return math.sqrt(math.prod(shape)) * _unit(spectra)


def _lengths(batch: Batch) -> Float[np.ndarray, " batch"]:
    return np.linalg.norm(batch.reshape(len(batch), -1), axis=1)


def _unit(batch: Batch) -> Batch:
    return batch / per_image(_lengths(batch) + np.finfo(np.float32).tiny, batch.shape[1:])
