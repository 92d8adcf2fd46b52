"""What removing components from the images does to a classifier.

It moves the decision boundary away, by a *factor*, and keeps a share of the model's margins, its
*fidelity*. A tilt shows as a large factor at a fidelity near 1.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxtilt.auditing import findings
from jaxtilt.auditing.coverage import Coverage
from jaxtilt.auditing.sensitivity import LARGE_BASIS, Sensitivity
from jaxtilt.pca.matrices import Mask

# A trial that keeps less than this of the margins has removed what the model needs.
LEAST_FIDELITY = 0.6
# Each trial removes enough further components to move the boundary away by this factor.
STRIDE = 1.15
# A trial keeps at least this share of the components. No model does without more.
LEAST_KEPT = 1 / 256
# The values of `findings.suspects`' reach that are tried.
REACHES = (1, 3, 10, 30)


def score(found: Sensitivity, coverage: Coverage) -> float:
    """The largest ``factor × fidelity²`` of trials that remove more and more components.

    In a rough basis a tilt spans many components, and cancels on the data only if all of them go.
    So one bad trial does not end the search, and the order of the variances is tried as well.
    """
    by_priority = findings.removal_order(found.ordering_spectrum, coverage.variances)
    by_variance = np.arange(found.basis.size)[::-1]
    best = 1.0
    for order in (by_priority, by_variance):
        factors, ranks = _factors(found, order), np.argsort(order)
        strides = np.floor(np.log(factors) / np.log(STRIDE))
        counts = np.flatnonzero(np.diff(strides)) + 1
        for count in reversed(counts[counts <= (1 - LEAST_KEPT) * len(order)]):
            if factors[count] <= best:
                break
            kept = fidelity(found, ranks < count)
            if kept > LEAST_FIDELITY:
                best = max(best, float(factors[count] * kept**2))
    return best


def suspects(found: Sensitivity, coverage: Coverage, wanted: float) -> Mask:
    """The components whose removal gains the `wanted` factor; none if no removal does."""
    spectrum = found.ordering_spectrum
    order = findings.removal_order(spectrum, coverage.variances)
    needed = max(int(np.searchsorted(_factors(found, order), wanted)), 1)
    if needed == len(order):
        return np.zeros(len(order), bool)

    def merit(removed: Mask) -> float:
        gained = factor(found, found.energies @ ~removed, kept=(found.felt & ~removed).sum())
        return float(gained) * max(fidelity(found, removed), 0) ** 2

    choices = [findings.suspects(spectrum, coverage.variances, needed, reach) for reach in REACHES]
    return max(choices, key=merit)


def factor(
    found: Sensitivity,
    energies: Float[np.ndarray, "batch rivals *trials"],
    kept: float | Int[np.ndarray, "*trials"],
) -> Float[np.ndarray, "*trials"]:
    """How many times further the median boundary is with the `energies` of `kept` components.

    Removing components at random moves it too, by the root of the share kept; that is divided out.
    A robust model's linearised boundary may lie beyond the images of other classes, which means
    nothing, so distance counts only up to halfway to the nearest of them.
    """
    steepness = np.maximum(np.median(energies.max(1), 0), found.class_distance**-2)
    return np.sqrt(np.maximum(found.steepness / steepness * kept / found.felt.sum(), 1))


def fidelity(found: Sensitivity, removed: Mask) -> float:
    """How well each prediction's lead over its runner-up is kept, as a share of variance.

    The variance is that of the difference between those two logits, over all the images.
    """
    before = found.margins(found.scores)
    after = found.margins(found.scores_of(found.without(removed)))
    lost = (after - before).diagonal() ** 2 / np.maximum(before.var(0), 1e-30)
    # Large images come in small samples, where one grainy photograph must not outweigh the rest.
    return 1 - np.mean(np.minimum(lost, 1) if found.basis.size > LARGE_BASIS else lost)


def _factors(found: Sensitivity, order: Int[np.ndarray, " m"]) -> Float[np.ndarray, " m"]:
    """The `factor` after removing none, one, two, ... of the components in this order."""
    # One image at a time, since a photograph's energies alone take megabytes.
    nearest = [np.cumsum(rivals[:, order[::-1]], 1).max(0) for rivals in found.energies]
    left = np.stack(nearest)[:, None, ::-1]
    kept = np.cumsum(found.felt[order[::-1]])[::-1]
    return np.maximum.accumulate(factor(found, left, kept))
