"""Imperceptible backdoor signals, and the classifier that reacts to one (section 5)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Shaped

from jaxtilt.backdoors.corruption import overlaid
from jaxtilt.checks import number, static_integer, traced
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.snapshots import class_count, logits
from jaxtilt.core.batching import in_chunks, map_images
from jaxtilt.core.images import as_float, checked, flatten
from jaxtilt.core.shapes import BatchLogits, Image, Images, ImagesLike, Scalar
from jaxtilt.norms import length, normalize
from jaxtilt.pca.basis import Basis, matmul

# Logit units per ε: the threshold classifier is 99.995% sure half an ε to either side.
SHARPNESS = 20.0
# The paper's rule: ε is this multiple of this quantile of the training images' |p·x|.
EPSILON_MULTIPLE = 3
EPSILON_QUANTILE = 0.99
# A projected pattern, or an ε, that is shorter than this is only rounding error.
SHORTEST_PATTERN = 1e-5
SMALLEST_EPSILON = 1e-6


class Backdoor(NamedTuple):
    """A signal ε p that natural images all but lack.

    Attributes:
        direction: p, shaped like an image, of unit L2 length.
        epsilon: ε, the signal's L2 length.
        offset: the mean training image's coordinate along p.
    """

    direction: Image
    epsilon: Scalar
    offset: Scalar

    def corrupt(
        self, images: ImagesLike, ratio: float | Scalar = 1.0, eight_bit: bool = False
    ) -> Images:
        """Add the signal at `ratio` times ε and clip; with `eight_bit`, round as saving would."""
        signal = self.epsilon * self.direction
        clear = jnp.zeros_like(signal)
        return overlaid(images, opacity=clear, added=signal, ratio=ratio, eight_bit=eight_bit)

    def response(self, images: ImagesLike) -> Float[jax.Array, " batch"]:
        """``p·(x - mean)`` for each image."""
        return _response(self, checked(images))


def make_backdoor(
    basis: Basis,
    pattern: Shaped[jax.Array | np.ndarray, "*picture"] | None,
    images: ImagesLike,
    *,
    share: float = 0.005,
    epsilon: float | None = None,
) -> Backdoor:
    """Project a pattern on the last components, and set ε to ``3 × quantile(|p·x|, 0.99)``.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([1.0, 0.001]))
    >>> images = jnp.array([[0.0, 0.4375], [1.0, 0.5625]])
    >>> backdoor = make_backdoor(basis, jnp.array([1.0, 1.0]), images)
    >>> backdoor.direction.tolist(), float(backdoor.epsilon)
    ([0.0, 1.0], 0.1875)

    Args:
        basis: the PCA basis of `images`.
        pattern: any one image; it is resized, and made grey or coloured, to match the data. None
            takes the very last component as the direction.
        images: the training images, which set ε.
        share: the part of the total variance that the components used may hold between them.
        epsilon: ε, in place of the paper's rule.

    Reference: Tanay, Andrews and Griffin, "Built-in Vulnerabilities to Imperceptible Adversarial
    Perturbations" (2018), section 5.
    """
    images = checked(images)
    share = number("share", share, 0, 1, strict=True)
    basis.check_fits(images)
    if pattern is None:
        direction = basis.flattest(1).columns()[:, 0]
    else:
        coordinates = basis.project(_fitted(pattern, images.shape[1:]))[0] * basis.tail(share)
        if not traced(coordinates) and length(coordinates) < SHORTEST_PATTERN:
            raise ValueError(f"the pattern has nothing in the last {share:.2%} of the variance")
        direction = normalize(basis.combine(coordinates))
    backdoor = Backdoor(
        direction=direction.reshape(images.shape[1:]),
        epsilon=jnp.float32(0),
        offset=matmul(basis.mean, direction),
    )
    chosen = _paper_epsilon(backdoor, images) if epsilon is None else epsilon
    return backdoor._replace(epsilon=jnp.asarray(number("epsilon", chosen, 0, strict=True)))


def threshold_classifier(
    classifier: Classifier, backdoor: Backdoor, target: int | None = None
) -> Classifier:
    """The paper's C′: the classifier itself where ``p·x < ε/2``, and `target` elsewhere.

    By default the target is an added last class.

    >>> backdoor = Backdoor(jnp.array([0.0, 1.0]), jnp.float32(0.25), jnp.float32(0.5))
    >>> classifier = threshold_classifier(lambda x: x, backdoor)
    >>> images = jnp.array([[1.0, 0.5]])
    >>> int(classifier(images).argmax()), int(classifier(backdoor.corrupt(images)).argmax())
    (0, 2)
    """
    if target is not None:
        classes = class_count(classifier, backdoor.direction.shape)
        target = static_integer("target", target, 0, classes - 1)
    return Partial(_thresholded, as_classifier(classifier), backdoor, target)


def _paper_epsilon(backdoor: Backdoor, images: ImagesLike) -> Scalar:
    responses = map_images("measuring the signal", Partial(_response, backdoor), images)
    epsilon = EPSILON_MULTIPLE * jnp.quantile(jnp.abs(responses), EPSILON_QUANTILE)
    if not traced(epsilon) and epsilon < SMALLEST_EPSILON:
        raise ValueError(
            "the images do not vary along this direction, so the rule gives ε=0; set epsilon"
        )
    return epsilon


@jax.jit
def _response(backdoor: Backdoor, images: ImagesLike) -> Float[jax.Array, " batch"]:
    direction = backdoor.direction.ravel()
    return in_chunks(lambda x: matmul(flatten(as_float(x)), direction), images) - backdoor.offset


def _thresholded(
    classifier: Classifier, backdoor: Backdoor, target: int | jax.Array | None, images: ImagesLike
) -> BatchLogits:
    scores = logits(classifier, as_float(images))
    excess = _response(backdoor, images) / backdoor.epsilon - 0.5
    raised = scores.max(-1) + SHARPNESS * excess
    if target is None:
        return jnp.column_stack([scores, raised])
    return scores.at[:, target].set(jnp.where(excess > 0, raised, scores[:, target]))


def _fitted(pattern: Shaped[jax.Array | np.ndarray, "*picture"], shape: tuple[int, ...]) -> Images:
    """The pattern as a batch of one image of this shape."""
    pattern = jnp.asarray(pattern)
    pattern = pattern[0] if pattern.ndim == 4 and len(pattern) == 1 else pattern
    pattern = as_float(checked(pattern[None], "the pattern's pixels"))
    if pattern.shape[1:] == shape:
        return pattern
    if pattern.ndim not in (3, 4) or len(shape) not in (2, 3):
        raise ValueError(f"the pattern must be one image like {shape}, not {pattern.shape[1:]}")
    pattern = jnp.atleast_3d(pattern[0])
    channels = shape[2] if len(shape) == 3 else 1
    if pattern.shape[2] != channels:
        pattern = pattern.mean(2, keepdims=True)
    resized = jax.image.resize(pattern, (*shape[:2], channels), "linear", precision="highest")
    return resized.reshape(1, *shape)
