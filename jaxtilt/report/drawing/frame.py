"""What stands round a plot: ticks, labels, title and legend, and the room that they take.

Matplotlib's own ticks and layout would take most of a figure's time, so both are done here.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.container import Container
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKLEFT, TICKRIGHT
from matplotlib.transforms import ScaledTranslation, Transform

from jaxtilt.report.drawing import text
from jaxtilt.report.drawing.text import GAP, POINT, SMALL
from jaxtilt.report.drawing.ticks import Ticks

TICK = 2.5 * POINT
# The last label of a horizontal axis may stand half beyond its end.
OVERHANG = 0.12
_GRID = "#e5e9ed"
_SLANT = 40
# A legend's sample of a line with the spaces round it, and the space between its rows, in ems.
_SAMPLE, _SAMPLE_GAP, _COLUMN_GAP, _ROW_GAP = 2.0, 0.5, 1.2, 0.25

Legend = Mapping[str, Artist | Container]


class Room(NamedTuple):
    """A panel's usual width with its margins, the most that it may have, and a plot's height."""

    width: float
    widest: float
    height: float


@dataclasses.dataclass
class Frame:
    """A panel's axes and sizes. Each method adds something outside, and widens a margin for it."""

    axes: Axes
    width: float
    height: float
    left: float = GAP
    right: float = GAP
    above: float = GAP
    below: float = 0

    @property
    def inner_width(self) -> float:
        """That of the axes."""
        return max(self.width - self.left - self.right, self.width / 5)

    @property
    def outer_height(self) -> float:
        """That of the whole panel."""
        return self.above + self.height + self.below + 2 * GAP

    def y_axis(self, ticks: Ticks, label: str, grid: bool = False) -> None:
        """Adds the vertical axis. It comes first, since it sets the width that is left."""
        axes, along = self.axes, self.axes.get_yaxis_transform()
        axes.add_artist(_marks([0] * len(ticks.places), ticks.places, TICKLEFT, along))
        for place, name in zip(*ticks, strict=True):
            offset = (-TICK - GAP / 2, 0)
            text.put(axes, name, (0, place), along, offset, SMALL, horizontalalignment="right")
        if grid:
            self._grid([[(0, y), (1, y)] for y in ticks.places], across=False)
        inset = TICK + ticks.width() + 1.5 * GAP
        label = text.wrapped(label, self.height + 4 * GAP)
        offset = (-inset - text.height(label) / 2, 0)
        text.put(axes, label, (0, 0.5), axes.transAxes, offset, rotation=90)
        self.left += inset + text.height(label)

    def right_ticks(self, ticks: Ticks, x: float) -> None:
        """Adds ticks that point right, with places and `x` in shares of the axes."""
        axes, shares = self.axes, self.axes.transAxes
        axes.add_artist(_marks([x] * len(ticks.places), ticks.places, TICKRIGHT, shares))
        for place, name in zip(*ticks, strict=True):
            offset = (TICK + GAP / 2, 0)
            text.put(axes, name, (x, place), shares, offset, SMALL, horizontalalignment="left")

    def x_axis(self, ticks: Ticks, label: str, grid: bool = False) -> None:
        """Adds the horizontal axis."""
        along = self.axes.get_xaxis_transform()
        self.axes.add_artist(_marks(ticks.places, [0] * len(ticks.places), TICKDOWN, along))
        self._under(ticks, horizontalalignment="center")
        self.below += TICK + GAP + max((text.height(n, SMALL) for n in ticks.labels), default=0)
        if grid:
            self._grid([[(x, 0), (x, 1)] for x in ticks.places], across=True)
        self._x_label(label)

    def categories(self, names: list[str], label: str = "") -> None:
        """Adds a horizontal axis of names at 0, 1 and so on, slanted if they do not fit level."""
        room, places = self.inner_width / max(len(names), 1) - GAP, range(len(names))
        if all(text.width(word, SMALL) <= room for name in names for word in name.split()):
            self.x_axis(Ticks(places, [text.wrapped(n, room, SMALL) for n in names]), label)
            return
        # The first name slants towards the panel's left edge.
        longest = (self.left + room / 2) / math.cos(math.radians(_SLANT))
        lines = (" ".join(name.split()) for name in names)
        ticks = Ticks(
            places, [text.clipped(n, longest + room * i, SMALL) for i, n in enumerate(lines)]
        )
        self._under(ticks, horizontalalignment="right", rotation=_SLANT, rotation_mode="anchor")
        self.below += TICK + ticks.width() * math.sin(math.radians(_SLANT)) + SMALL * POINT + GAP
        self._x_label(label)

    def title(self, title: str) -> None:
        """Adds the title, over whatever is above the axes already."""
        title = text.wrapped(title, self.width - 2 * GAP, text.LARGE)
        offset = (self._towards_middle(text.width(title, text.LARGE)), self.above)
        where = (0.5, 1), self.axes.transAxes
        text.put(self.axes, title, *where, offset, text.LARGE, verticalalignment="bottom")
        self.above += text.height(title, text.LARGE) + GAP

    def legend(self, entries: Legend) -> None:
        """Adds the legend under the axis label, where it can hide no data."""
        beside = (_SAMPLE + _SAMPLE_GAP + _COLUMN_GAP) * SMALL * POINT
        handles = [handle for label, handle in entries.items() if label]
        labels = [text.wrapped(label, self.width - beside, SMALL) for label in entries if label]
        if not labels:
            return
        widest = max(text.width(label, SMALL) for label in labels) + beside
        columns = min(max(int(self.width / widest), 1), len(labels))
        offset = (self._towards_middle(columns * widest), -self.below - GAP)
        shift = ScaledTranslation(*offset, self.axes.figure.dpi_scale_trans)
        legend = self.axes.legend(
            handles,
            labels,
            ncols=columns,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=self.axes.transAxes + shift,
            fontsize=SMALL,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            handlelength=_SAMPLE,
            handletextpad=_SAMPLE_GAP,
            columnspacing=_COLUMN_GAP,
            labelspacing=_ROW_GAP,
        )
        for entry in legend.get_texts():
            entry.set_linespacing(text.LINE_SPACING)
        rows = [text.height(label, SMALL) + _ROW_GAP * SMALL * POINT for label in labels]
        self.below += GAP + sum(sorted(rows)[-math.ceil(len(rows) / columns) :])

    def _towards_middle(self, width: float) -> float:
        """How far something this wide must move from the axes' middle to stay in the panel."""
        middle = self.left + self.inner_width / 2
        return min(max(middle, width / 2 + GAP), self.width - width / 2 - GAP) - middle

    def _x_label(self, label: str) -> None:
        label = text.wrapped(label, self.width - 2 * GAP)
        offset = (self._towards_middle(text.width(label)), -self.below)
        text.put(self.axes, label, (0.5, 0), self.axes.transAxes, offset, verticalalignment="top")
        self.below += text.height(label)

    def _under(self, ticks: Ticks, **style: Any) -> None:
        along, offset = self.axes.get_xaxis_transform(), (0, -TICK - GAP / 2)
        for place, name in zip(*ticks, strict=True):
            text.put(
                self.axes, name, (place, 0), along, offset, SMALL, verticalalignment="top", **style
            )

    def _grid(self, lines: list[list[tuple[float, float]]], across: bool) -> None:
        along = self.axes.get_xaxis_transform() if across else self.axes.get_yaxis_transform()
        grid = LineCollection(lines, transform=along, colors=_GRID, linewidths=0.6, zorder=0)
        self.axes.add_artist(grid)


def _marks(x: Sequence[float], y: Sequence[float], marker: Any, transform: Transform) -> Line2D:
    style: dict[str, Any] = {"markersize": TICK / POINT, "markeredgewidth": 0.6, "color": "black"}
    return Line2D(x, y, linestyle="", marker=marker, transform=transform, clip_on=False, **style)
