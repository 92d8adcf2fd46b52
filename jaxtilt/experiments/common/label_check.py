"""A model's own answers show when a data set's labels are not its labels."""

import logging

import numpy as np
from scipy.optimize import linear_sum_assignment

from jaxtilt.data.dataset import listed
from jaxtilt.data.matching import Match

# Other labels must fit this share of the answers, which a model that only guesses does not reach.
GOOD_FIT = 2 / 3
# And gain this many standard deviations over the given ones, in a sign test.
CLEAR_GAIN = 2
# And mend this share of the errors: among many classes, some are confused by any model.
MENDED = 1 / 3
_logger = logging.getLogger(__name__)


def check_labels(name: str, labels: np.ndarray, answers: np.ndarray, match: Match) -> None:
    """Refuses labels that count from 1, and an assumed order that the answers contradict.

    Labels that the data state are kept, with a warning: the model may really be that wrong.
    """
    classes, rows = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        return
    if match.by_number and classes[0] > 0 and _fits_better(labels - 1, labels, answers):
        raise ValueError(
            f"The labels of {name} seem to count from 1, and the model's from 0: its answer is one "
            f"less than the label for {(answers == labels - 1).mean():.0%} of the images. Subtract "
            "1, or number the model's outputs from 1 with class_names."
        )
    confusion = np.zeros((len(classes), len(match.names)))
    np.add.at(confusion, (rows, answers), 1)
    best = linear_sum_assignment(confusion, maximize=True)[1]
    # A class of one image always fits its answer, which shows nothing.
    best = np.where(confusion[np.arange(len(classes)), best] > 1, best, classes)
    if not _fits_better(best[rows], labels, answers):
        return
    moved = [
        f"{new} (not {old}) for {match.names[old]!r}"
        for old, new in zip(classes, best, strict=True)
        if old != new
    ]
    message = (
        f"The classes of {name} seem to be in another order than the model's, which answers "
        f"{listed(moved)}. Name the model's outputs in order: class_names=[...]."
    )
    if match.assumed:
        raise ValueError(message)
    _logger.warning(message)


def _fits_better(other: np.ndarray, labels: np.ndarray, answers: np.ndarray) -> bool:
    fits, right = answers == other, answers == labels
    gain, changed = fits.sum() - right.sum(), (fits != right).sum()
    least = max(CLEAR_GAIN * np.sqrt(max(changed, 1)), MENDED * (~right).sum())
    return bool(fits.mean() >= GOOD_FIT and gain >= least)
