"""STRIP: catching triggered inputs at test time (Gao et al. 2019)."""

import logging
import math

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import entr, softmax, stdtrit

from jaxtilt.backdoor_defences.screening import Screening
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.images import checked, to_uint8
from jaxtilt.core.shapes import ImagesLike, Key

_logger = logging.getLogger(__name__)


def strip(
    key: Key,
    classifier: Classifier,
    images: ImagesLike,
    trusted: ImagesLike,
    overlays: int = 16,
    false_alarms: float = 0.01,
) -> Screening:
    """Flag images whose prediction stays certain when other images are laid over them.

    The score is minus the mean entropy over `overlays` saturating 8-bit sums with `trusted` images.
    Their own scores, each under the others, set the threshold. With ``1 / false_alarms - 1`` of
    them or more, a clean image is flagged with at most that chance, whatever the model. With fewer,
    the threshold comes from a fitted normal distribution, as in the paper.

    Reference: Gao et al., "STRIP: A Defence Against Trojan Attacks on Deep Neural Networks" (2019).
    """
    images, trusted = (np.asarray(to_uint8(checked(batch))) for batch in (images, trusted))
    if len(trusted) < 2 or trusted.shape[1:] != images.shape[1:]:
        raise ValueError(f"STRIP needs two or more trusted images of shape {images.shape[1:]}")
    overlays = integer("overlays", overlays, 1)
    false_alarms = number("false_alarms", false_alarms, 0, 1)
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    batch, count = np.concatenate([images, trusted]), len(trusted)

    scores = np.zeros(len(batch), np.float32)
    for _ in range(overlays):
        # A trusted image gets any of the others, but never itself.
        others = (np.arange(count) + random.integers(1, count, count)) % count
        layers = trusted[np.concatenate([random.integers(count, size=len(images)), others])]
        mixed = batch + np.minimum(layers, 255 - batch)
        scores -= entr(softmax(predict(classifier, mixed, key), 1)).sum(1) / overlays
    scores, usual = np.split(scores, [len(images)])
    return Screening(scores, scores > threshold(usual, float(false_alarms)))


def threshold(usual: Float[np.ndarray, " trusted"], false_alarms: float) -> float:
    """What one more score like the `usual` ones exceeds with the chance `false_alarms`."""
    # A new score is equally likely to fall in each gap between the others, or beyond either end.
    count = len(usual)
    gaps = math.floor(round(false_alarms * (count + 1), 4))
    if gaps:
        return float(np.sort(np.append(usual, -np.inf))[-gaps])
    if not false_alarms:
        return math.inf
    _logger.warning(
        f"STRIP has {count} trusted images, and needs {round(1 / false_alarms) - 1} to hold its "
        f"false alarms to {false_alarms:.2%}. Its threshold is extrapolated."
    )
    # Student's t allows for the error of the fitted mean and deviation.
    reach = stdtrit(count - 1, 1 - false_alarms) * math.sqrt(1 + 1 / count)
    return float(max(usual.mean() + reach * usual.std(ddof=1), usual.max()))
