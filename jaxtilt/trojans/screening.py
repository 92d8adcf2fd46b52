"""Among many classes, the few that are worth a full search."""

import math

import numpy as np
from jaxtyping import Int

from jaxtilt.trojans.families import FAINT, FAMILIES
from jaxtilt.trojans.trials import Searches, Trials

# Each round takes steps on single images, and then keeps one class in this many.
THINNING = 4
FIRST_STEPS, FIRST_IMAGES = 4, 2
# The triggers' size, as a share of the family's largest.
SHARE = 0.5


def screened(trials: Trials, keep: int, effort: float) -> Int[np.ndarray, " kept"]:
    """The `keep` classes whose margins rise most in a brief search, by successive halving.

    Every round has a quarter of the classes, and twice the steps and images for each, so all
    rounds together cost twice the first.
    """
    classes = np.arange(trials.logits.shape[1])
    if len(classes) <= keep:
        return classes
    family = np.array([FAMILIES.index(FAINT)])
    searches = Searches.fresh(classes, family, trials.searched.shape[1:])
    turn = 0
    while len(searches.classes) > keep:
        steps = math.ceil(effort * FIRST_STEPS * 2**turn)
        searches, _ = trials.improved(-1 - turn, searches, SHARE, steps, batch=1)
        gains = trials.effects(searches, FIRST_IMAGES * 2**turn).gains
        best = np.argsort(-gains)[: max(len(gains) // THINNING, keep)]
        searches, turn = Searches(*(part[best] for part in searches)), turn + 1
    return np.sort(searches.classes)
