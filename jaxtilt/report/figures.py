"""Descriptions of figures. They hold data only; `jaxtilt.report.drawing` draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Curve:
    """One line. Infinite and NaN points leave a gap.

    Attributes:
      low, high: the edges of a shaded band, such as a confidence interval.
      style: `points` marks every value, `line` and `dashed` mark none, `steps` is a staircase.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    style: Literal["points", "line", "dashed", "steps"] = "points"

    @classmethod
    def through(cls, label: str, rows: Sequence[Mapping[str, Any]], x: str, y: str) -> Self:
        """Column `y` against column `x`, with a band where rows have `<y>_low` and `<y>_high`."""
        rows = sorted(rows, key=lambda row: row[x])
        names = [x, y, f"{y}_low", f"{y}_high"]
        xs, ys, low, high = (np.array([row.get(name) for row in rows], float) for name in names)
        return cls(label, xs, ys, low, high)


@dataclass(frozen=True, kw_only=True)
class Curves:
    """Lines on shared axes. `levels` draws labelled horizontal reference lines."""

    curves: Sequence[Curve]
    x_label: str
    y_label: str
    title: str = ""
    log_x: bool = False
    log_y: bool = False
    percent: bool = False
    levels: Mapping[str, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Bars:
    """Grouped bars: each series has one value per category."""

    categories: Sequence[str]
    series: Mapping[str, ArrayLike]
    y_label: str
    title: str = ""
    log_y: bool = False
    percent: bool = False


@dataclass(frozen=True, kw_only=True)
class Histogram:
    """Overlaid histograms on shared bins. The legend counts values that cannot be drawn."""

    samples: Mapping[str, ArrayLike]
    x_label: str
    title: str = ""
    log_x: bool = False
    bins: int = 40


@dataclass(frozen=True, kw_only=True)
class HeatMap:
    """A matrix with a colour bar. A very large one is averaged in blocks.

    Attributes:
      x_ticks, y_ticks: a name for every column and row. With both, each cell shows its value.
      log: colour by the logarithm; the values must not be negative.
      limits: the ends of the colour scale, to share it between panels.
      box: `(first row, first column, rows, columns)` of a block to outline in red.
    """

    values: ArrayLike
    x_label: str
    y_label: str
    title: str = ""
    x_ticks: Sequence[str] | None = None
    y_ticks: Sequence[str] | None = None
    log: bool = False
    percent: bool = False
    limits: tuple[float, float] | None = None
    box: tuple[int, int, int, int] | None = None


@dataclass(frozen=True, kw_only=True)
class ImageGrid:
    """Labelled rows of images.

    Attributes:
      rows: for each label, images `(columns, height, width[, channels])`, uint8 or in [0, 1].
      signed: the labels of rows that hold differences or weights. Each such image is scaled to
        its own largest magnitude, with zero in the middle of the colour range.
      columns: a heading for each column.
      notes: for a row's label, a line of text under each of its images.
    """

    rows: Mapping[str, ArrayLike]
    title: str = ""
    signed: Sequence[str] = ()
    columns: Sequence[str] = ()
    notes: Mapping[str, Sequence[str]] | None = None


Panel = Curves | Bars | Histogram | HeatMap | ImageGrid


@dataclass(frozen=True)
class Figure:
    """Panels side by side, `columns` to a row, saved as `<name>.png`."""

    name: str
    caption: str
    panels: Sequence[Panel]
    columns: int = 3
