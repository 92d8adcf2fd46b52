"""Ticks with plain numbers, since text is never parsed as mathematics, and room between them."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker

from jaxtilt.report.drawing import text

_FEW = 7


class Ticks(NamedTuple):
    """Places along an axis, in the data's units, and their labels."""

    places: Sequence[float]
    labels: Sequence[str]

    def width(self, size: float = text.SMALL) -> float:
        """That of the widest label."""
        return max((text.width(label, size) for label in self.labels), default=0)


def choose(
    ends: tuple[float, float],
    length: float,
    measured: Collection[float] = (),
    *,
    across: bool = False,
    log: bool = False,
    percent: bool = False,
    whole: bool = False,
) -> Ticks:
    """The densest round ticks whose labels stay apart.

    Args:
      length: the axis's, in inches.
      measured: the values that the data take. If they are few and short, they are the ticks.
      across: whether the axis is horizontal.
      percent: show fractions as percentages.
      whole: tick only whole numbers, as for epochs.

    >>> choose((0.005, 12), 2.5, across=True, log=True).labels
    ['0.01', '0.03', '0.1', '0.3', '1', '3', '10']
    """
    low, high = sorted(ends)
    scale = np.log if log else np.asarray
    locators = list(_candidates(log, high / low if log else 0, whole))
    if len(measured) <= _FEW and all(float(f"{x:.3g}") == x for x in measured):
        locators.insert(0, ticker.FixedLocator(list(measured)))
    for locator in locators:
        places = [x for x in locator.tick_values(low, high) if low <= x <= high]
        labels = [f"{100 * x:.6g}%" if percent else f"{x:g}" for x in places]
        gaps = length * np.diff(scale(places)) / np.ptp(scale([low, high]))
        extent = text.width if across else text.height
        sizes = np.array([extent(label, text.SMALL) + 2 * text.GAP for label in labels])
        if len(places) > 1 and (gaps >= (sizes[1:] + sizes[:-1]) / 2).all():
            break
    return Ticks(places, labels)


def _candidates(log: bool, span: float, whole: bool) -> Iterator[ticker.Locator]:
    if log and span > 5:
        yield ticker.LogLocator(subs=(1, 2, 5), numticks=99)
        yield ticker.LogLocator(subs=(1, 3), numticks=99)
        yield from (ticker.LogLocator(numticks=count) for count in (99, 8, 6, 4, 3))
    else:
        for count in (7, 5, 4, 3, 2):
            yield ticker.MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole)
