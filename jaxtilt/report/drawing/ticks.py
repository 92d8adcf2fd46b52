"""Ticks with plain numbers, since text is never parsed as mathematics, and room between them."""

from collections.abc import Iterator

import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis, XAxis

# How many characters fit along a panel's horizontal axis, and how many lines along its vertical.
_CHARACTERS, _LINES = 44, 16


def place(axis: Axis, percent: bool = False, whole: bool = False) -> None:
    """Gives a finished axis the densest round ticks whose labels stay apart.

    Args:
      percent: show fractions as percentages.
      whole: tick only whole numbers, as for epochs.
    """
    ends = np.sort(axis.get_view_interval())
    scale = axis.get_transform().transform
    for locator in _candidates(axis.get_scale() == "log", ends, whole):
        ticks = np.array([x for x in locator.tick_values(*ends) if ends[0] <= x <= ends[1]])
        labels = [f"{100 * x:.6g}%" if percent else f"{x:g}" for x in ticks]
        gaps = np.diff(scale(ticks)) / np.ptp(scale(ends))
        widths = np.array([len(label) + 1.5 for label in labels])
        across = (widths[1:] + widths[:-1]) / 2 / _CHARACTERS
        if len(ticks) > 1 and (gaps >= (across if isinstance(axis, XAxis) else 1.3 / _LINES)).all():
            break
    # Fixed ticks, and no minor ones, also spare the layout half of its work.
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_ticks(ticks, labels)


def _candidates(log: bool, ends: np.ndarray, whole: bool) -> Iterator[ticker.Locator]:
    if log and ends[1] > 5 * ends[0]:
        yield ticker.LogLocator(subs=(1, 2, 5), numticks=99)
        yield ticker.LogLocator(subs=(1, 3), numticks=99)
        yield from (ticker.LogLocator(numticks=count) for count in (99, 8, 6, 4))
    else:
        for count in (7, 5, 4, 3, 2):
            yield ticker.MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole)
