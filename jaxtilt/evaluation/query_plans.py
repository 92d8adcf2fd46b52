"""Which attacks `evaluate` runs when it has only scores or labels, and a budget of queries."""

from collections.abc import Callable, Iterator

import numpy as np

from jaxtilt.attacks import from_labels, from_scores, square
from jaxtilt.classifiers.access import Access
from jaxtilt.evaluation.plans import Stage, Standing
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.linf import LINF

DEFAULT_QUERIES = 5000
# The clean image twice, a verdict, and a few steps.
FEWEST_QUERIES = 10
# Slopes mislead where a boundary is strongly curved, as after adversarial training. So they get
# only these shares of the budget. The rest goes to Square in L∞, and to the search by labels in L2.
SLOPES_SHARES = {LINF.name: 0.45, L2.name: 0.65}
# Square then tries for so much of the distance, again after each success, at most so many times.
SHRINK, SHRINKS = 0.95, 12
# The share of an image that Square's first squares cover, from scratch and from a good point.
FRESH_AREA, RESUMED_AREA = 0.1, 0.02


def query_plan(
    norm: str,
    epsilon: np.ndarray | None,
    budget: int,
    access: Access,
    standing: Callable[[], Standing],
    starts: Callable[[], np.ndarray | None],
) -> Iterator[Stage]:
    """The stages. The driver cuts each to what an image has left of its `budget`."""
    rows = standing().rows
    if access == Access.SCORES:
        queries = max(int(SLOPES_SHARES.get(norm, 1) * budget), 1)
        yield Stage("slopes from scores", from_scores(norm, queries), rows, black_box=True)
        total = standing().total
        rows = standing().rows & (total.distance > 0)
        if norm != L2.name:
            # It ends early where the scores are rounded, or the service rounds its input.
            rows &= 2 * total.steps < queries
    if rows.any():
        method = from_labels(norm, budget)
        yield Stage("search by labels", method, rows, black_box=True, start=starts())
    if access == Access.SCORES and norm == LINF.name:
        yield from _squares(epsilon, budget, standing)


def _squares(
    epsilon: np.ndarray | None, budget: int, standing: Callable[[], Standing]
) -> Iterator[Stage]:
    if epsilon is not None:
        method = square(epsilon, steps=budget, area=FRESH_AREA)
        yield Stage("Square", method, standing().rows, black_box=True)
        return
    rows = standing().rows & (standing().total.distance > 0)
    for _ in range(SHRINKS):
        before = standing().total.distance.copy()
        method = square(np.minimum(SHRINK * before, 1), steps=budget, area=RESUMED_AREA)
        yield Stage("Square, shrinking", method, rows, black_box=True, resumes=True)
        rows = rows & (standing().total.distance < before)
        if not rows.any():
            return
