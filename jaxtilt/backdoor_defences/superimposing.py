"""STRIP: catching triggered inputs at test time (Gao et al. 2019)."""

import jax
import numpy as np
from scipy.special import entr, softmax

from jaxtilt.backdoor_defences.screening import Screening
from jaxtilt.checks import integer, number
from jaxtilt.classifier import Classifier
from jaxtilt.images import Array, checked, to_uint8
from jaxtilt.prediction import predict


def strip(
    key: jax.Array,
    classifier: Classifier,
    images: Array,
    trusted: Array,
    overlays: int = 16,
    false_alarms: float = 0.01,
) -> Screening:
    """Flag images whose prediction stays certain when other images are laid over them.

    The score is minus the mean entropy over `overlays` saturating 8-bit sums with `trusted` images.
    Half of those are the overlays; the other half set the threshold, so that the share
    `false_alarms` of them would be flagged.
    """
    images, trusted = (np.asarray(to_uint8(checked(batch))) for batch in (images, trusted))
    if len(trusted) < 2 or trusted.shape[1:] != images.shape[1:]:
        raise ValueError(f"STRIP needs two or more trusted images of shape {images.shape[1:]}")
    overlays, false_alarms = (
        integer("overlays", overlays, 1),
        number("false_alarms", false_alarms, 0, 1),
    )
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    layers, usual = np.array_split(random.permutation(trusted), 2)
    batch = np.concatenate([images, usual])

    scores = np.zeros(len(batch), np.float32)
    for _ in range(overlays):
        mixed = batch + np.minimum(layers[random.integers(len(layers), size=len(batch))], ~batch)
        scores -= entr(softmax(predict(classifier, mixed, key), 1)).sum(1) / overlays
    scores, usual = np.split(scores, [len(images)])
    return Screening(scores, scores > np.quantile(usual, 1 - false_alarms))
