"""What every importer returns, and the check of its logits against the source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxtilt.importers.onnx.inputs import LEVELS, Preprocessing, preprocessing_operands
from jaxtilt.importers.onnx.module import ImportedNet
from jaxtilt.importers.onnx.writing import Origin

# The largest difference from the source, as a share of the largest logit. Rounding in float32
# gives about 1e-6, and a wrong operator about 1.
TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-3, 5e-2
CHECKED_IMAGES = 2  # Models in memory are exported on one image.

Images = Float[np.ndarray, "batch rows columns channels"]
Scores = Float[np.ndarray, "batch classes"]

_ACTIVATIONS: Mapping[str, Callable[[Scores], Scores]] = {
    "Softmax": lambda z: np.exp(_log_softmax(z)),
    "LogSoftmax": lambda z: _log_softmax(z),
    "Sigmoid": lambda z: np.exp(-np.logaddexp(0, -z)),
    "Log": np.log,
}


@dataclass(frozen=True, eq=False)
class Imported:
    """A model from another framework.

    Attributes:
        module: a Linen module from channels-last images in [0, 1] to logits.
        variables: its ``params`` and any ``batch_stats``.
        layers: the names of its dense and convolution layers, from the input on.
        image_shape: the rows, columns and channels of an image.
        class_count: the number of classes; 2 for a single logit.
        origin: what is needed to write it back.
        activations: the operators that the source applies to the logits.
    """

    module: ImportedNet
    variables: dict[str, Any] = field(repr=False)
    layers: tuple[str, ...]
    image_shape: tuple[int, ...]
    class_count: int
    origin: Origin = field(repr=False)
    activations: tuple[str, ...] = ()


def check_images(image_shape: tuple[int, ...], count: int = CHECKED_IMAGES) -> Images:
    """Seeded 8-bit noise."""
    levels = np.random.default_rng(0).integers(0, LEVELS + 1, (count, *image_shape))
    return (levels / LEVELS).astype(np.float32)


def preprocessed(images: Images, before: Preprocessing) -> Images:
    """The images as the source gets them."""
    operands = preprocessing_operands(before, images.shape[-1])
    images = images[..., operands.get("Gather", slice(None))]
    return (images - operands.get("Sub", 0)) / operands.get("Div", 1)


def check_agreement(imported: Imported, expected: Scores, source: str) -> None:
    """Refuse an import whose scores for `check_images` are not those that `source` gave."""
    images = check_images(imported.image_shape, len(expected))
    with jax.default_matmul_precision("highest"):
        logits = np.asarray(_apply(imported.module, imported.variables, images), np.float64)
    if not np.isfinite(logits).all():
        raise ValueError("it gives NaN or infinite logits; its weights may be damaged")
    scores = logits
    for name in imported.activations:
        scores = _ACTIVATIONS[name](scores)
    expected = expected.reshape(len(images), -1)
    scale = max(abs(logits).max(), abs(scores).max())
    tolerance = HALF_PRECISION_TOLERANCE if imported.origin.half_precision else TOLERANCE
    if scores.shape != expected.shape:
        raise ValueError(f"the import gives {scores.shape} scores, but {source} {expected.shape}")
    if not (error := abs(scores - expected).max()) <= tolerance * scale:
        raise ValueError(
            f"the import differs from {source} by {error:.2g} on logits of up to {scale:.2g}. "
            "The model may be random, mix the images of a batch, or branch on their values"
        )


def _log_softmax(logits: Scores) -> Scores:
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


_apply = jax.jit(ImportedNet.apply, static_argnums=0)
