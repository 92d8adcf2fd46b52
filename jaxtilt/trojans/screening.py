"""Among many classes, the few that are worth a full search."""

import math

import numpy as np
from jaxtyping import Int

from jaxtilt.trojans.families import FAMILIES, SPARSE
from jaxtilt.trojans.trials import Searches, Trials

# Each round keeps one class in this many.
THINNING = 4
# The classes of a round share this many gradients, and half as many trials on held-out images.
GRADIENTS = 4000
FEWEST_STEPS = 4
# Sparse triggers of this share of the largest size also set off the other kinds of backdoor.
SHARE = 0.5


def screened(trials: Trials, keep: int, effort: float) -> Int[np.ndarray, " kept"]:
    """The `keep` classes whose margins rise most in a brief search, by successive halving."""
    family = np.array([FAMILIES.index(SPARSE)])
    searches = Searches.fresh(trials.classes, family, trials.searched.shape[1:])
    while (count := len(searches.classes)) > keep:
        steps = math.ceil(effort * max(GRADIENTS / count, FEWEST_STEPS))
        searches, _ = trials.improved(count, searches, SHARE, steps, batch=1)
        gains = trials.effects(searches, math.ceil(steps / 2)).gains
        best = np.argsort(-gains)[: max(count // THINNING, keep)]
        searches = Searches(*(part[best] for part in searches))
    return np.sort(searches.classes)
