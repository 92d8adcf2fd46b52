"""Estimating the largest affordable k from a few passes over a few images.

Counting wrong answers takes thousands of images to resolve one point, and a bisection takes many
passes. But the logits are nearly linear in k, and the original's confidence says what each changed
answer is expected to cost: a near tie that tips over costs almost nothing.
"""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from jaxtilt.classifiers.prediction import inverse_temperature

MOST_PASSES = 4
# An estimate stands if the model was run at a k within this factor of it.
TRUSTED = 1.5
# The values of k that are compared are this factor apart.
STEP = 1.03
# A masked class gets this logit, so that it can be interpolated.
LOWEST = -1e9

Logits = Float[np.ndarray, "batch classes"]


def estimate_k(
    logits_at: Callable[[float], Logits], original: Logits, loss: float, low: float, high: float
) -> tuple[float, float] | None:
    """The largest k from `low` to `high` whose expected loss of accuracy is at most `loss`.

    Returns:
        That k and its expected loss, or None if even `low` costs too much.
    """
    original = np.maximum(original, LOWEST)
    chances = softmax(original * float(inverse_temperature(original)), axis=1)
    measured, k = {0.0: original}, float(np.sqrt(low * high))
    for _ in range(MOST_PASSES):
        measured[k] = np.maximum(logits_at(k), LOWEST)
        found = None
        for candidate in np.geomspace(low, high, int(np.log(high / low) / np.log(STEP))).tolist():
            answers = _interpolated(measured, candidate).argmax(1)
            expected = np.mean(chances.max(1) - chances[np.arange(len(answers)), answers])
            if expected > loss:
                break
            found = candidate, float(expected)
        k = low if found is None else found[0]
        if any(tried / TRUSTED <= k <= tried * TRUSTED for tried in measured):
            break
    return found


def _interpolated(measured: Mapping[float, Logits], k: float) -> Logits:
    """On the line through the two measurements around k, or through the last two."""
    tried = sorted(measured)
    place = min(int(np.searchsorted(tried, k)), len(tried) - 1)
    below, above = tried[place - 1], tried[place]
    return measured[below] + (measured[above] - measured[below]) * (k - below) / (above - below)
