"""Imperceptible backdoor signals, and the classifier that reacts to one (section 5)."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxtilt.checks import number, static_integer, traced
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.classifiers.snapshots import class_count, logits
from jaxtilt.core.batching import in_chunks
from jaxtilt.core.images import Array, as_float, checked, flatten, to_uint8
from jaxtilt.norms import length, normalize
from jaxtilt.pca.basis import Basis, matmul

# Logit units per ε: the threshold classifier is 99.995% sure half an ε to either side.
SHARPNESS = 20.0


class Backdoor(NamedTuple):
    """A signal ε p that natural images all but lack.

    Attributes:
        direction: p, shaped like an image, of unit L2 length.
        epsilon: ε, the signal's L2 length.
        offset: the mean training image's coordinate along p.
    """

    direction: jax.Array
    epsilon: jax.Array
    offset: jax.Array

    def corrupt(self, images: Array, ratio: Any = 1.0, eight_bit: bool = False) -> jax.Array:
        """Add the signal at `ratio` times ε and clip; with `eight_bit`, round as saving would."""
        return overlaid(
            images, jnp.zeros_like(self.direction), self.epsilon * self.direction, ratio, eight_bit
        )

    def response(self, images: Array) -> jax.Array:
        """``p·(x - mean)`` for each image."""
        return _response(self, checked(images))


def overlaid(images: Array, opacity: Any, added: Any, ratio: Any, eight_bit: bool) -> jax.Array:
    """`images`, moved `ratio` of the way to ``(1 - opacity) × images + added``, and clipped."""
    images = checked(images)
    if images.shape[1:] != added.shape:
        raise ValueError(f"the signal has shape {added.shape}, but the images {images.shape[1:]}")
    return _overlaid(images, opacity, added, ratio, eight_bit)


def make_backdoor(
    basis: Basis,
    pattern: Array | None,
    images: Array,
    *,
    share: float = 0.005,
    epsilon: float | None = None,
) -> Backdoor:
    """Project a pattern on the last components, and set ε to ``3 × quantile(|p·x|, 0.99)``.

    Args:
        basis: the PCA basis of `images`.
        pattern: any one image; it is resized, and made grey or coloured, to match the data. None
            takes the very last component as the direction.
        images: the training images, which set ε.
        share: the part of the total variance that the components used may hold between them.
        epsilon: ε, in place of the paper's rule.
    """
    images, share = checked(images), number("share", share, 0, 1, strict=True)
    basis.centre(images[:1])
    if pattern is None:
        direction = basis.components[:, -1]
    else:
        tail = jnp.cumsum(basis.variances[::-1])[::-1] <= share * basis.variances.sum()
        coordinates = basis.project(_fitted(pattern, images.shape[1:]))[0] * tail
        if not traced(coordinates) and length(coordinates) < 1e-5:
            raise ValueError(f"the pattern has nothing in the last {share:.2%} of the variance")
        direction = normalize(matmul(basis.components, coordinates))
    offset = matmul(basis.mean, direction)
    backdoor = Backdoor(direction.reshape(images.shape[1:]), jnp.float32(0), offset)
    if epsilon is None:
        responses = predict(Partial(_response, backdoor), images)[:, 1]
        epsilon = 3 * jnp.quantile(jnp.abs(responses), 0.99)  # type: ignore[assignment]
        if not traced(epsilon) and epsilon < 1e-6:  # type: ignore[operator]
            raise ValueError(
                "the images do not vary along this direction, so the rule gives ε=0; set epsilon"
            )
    return backdoor._replace(epsilon=jnp.asarray(number("epsilon", epsilon, 0, strict=True)))


def threshold_classifier(
    classifier: Classifier, backdoor: Backdoor, target: int | None = None
) -> Classifier:
    """The paper's C′: the classifier itself where ``p·x < ε/2``, and `target` elsewhere.

    By default the target is an added last class.
    """
    if target is not None:
        classes = class_count(classifier, backdoor.direction.shape)
        target = static_integer("target", target, 0, classes - 1)
    return Partial(_thresholded, as_classifier(classifier), backdoor, target)


@partial(jax.jit, static_argnums=4)
def _overlaid(images: Any, opacity: Any, added: Any, ratio: Any, eight_bit: bool) -> jax.Array:
    images = as_float(images)
    changed = jnp.clip(images + ratio * (added[None] - opacity[None] * images), 0, 1)
    return as_float(to_uint8(changed)) if eight_bit else changed


@jax.jit
def _response(backdoor: Backdoor, images: Any) -> jax.Array:
    direction = backdoor.direction.ravel()
    return in_chunks(lambda x: matmul(flatten(as_float(x)), direction), images) - backdoor.offset


def _thresholded(
    classifier: Classifier, backdoor: Backdoor, target: jax.Array | None, images: Array
) -> jax.Array:
    scores = logits(classifier, as_float(images))
    excess = _response(backdoor, images) / backdoor.epsilon - 0.5
    raised = scores.max(-1) + SHARPNESS * excess
    if target is None:
        return jnp.column_stack([scores, raised])
    return scores.at[:, target].set(jnp.where(excess > 0, raised, scores[:, target]))


def _fitted(pattern: Any, shape: tuple[int, ...]) -> jax.Array:
    """The pattern as a batch of one image of this shape."""
    pattern = jnp.asarray(pattern)
    pattern = pattern[0] if pattern.ndim == 4 and len(pattern) == 1 else pattern
    pattern = as_float(checked(pattern[None], "the pattern's pixels"))
    if pattern.shape[1:] == shape:
        return pattern
    if pattern.ndim not in (3, 4) or len(shape) not in (2, 3):
        raise ValueError(f"the pattern must be one image like {shape}, not {pattern.shape[1:]}")
    pattern, channels = jnp.atleast_3d(pattern[0]), (*shape, 1)[2]
    if pattern.shape[2] != channels:
        pattern = pattern.mean(2, keepdims=True)
    resized = jax.image.resize(pattern, (*shape[:2], channels), "linear", precision="highest")
    return resized.reshape(1, *shape)
