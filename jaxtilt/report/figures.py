"""Descriptions of figures. They hold data only; `jaxtilt.report.drawing` draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

# A heat map is drawn with at most this many cells along a side.
MOST_CELLS = 200


@dataclass(frozen=True)
class Curve:
    """One line. Infinite and NaN points leave a gap.

    Attributes:
      low, high: the edges of a shaded band, such as a confidence interval.
      style: `points` marks every value, `line` and `dashed` mark none, `steps` is a staircase.
      left, right: the ends of error bars along x. With them, `low` and `high` are bars too.
      notes: a few characters beside each point.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    style: Literal["points", "line", "dashed", "steps"] = "points"
    left: ArrayLike | None = None
    right: ArrayLike | None = None
    notes: Sequence[str] = ()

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
    percent_x: bool = False
    levels: Mapping[str, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Bars:
    """Grouped bars: each series has one value per category.

    Attributes:
      errors: for a series, the low ends of its error bars and then the high ends.
    """

    categories: Sequence[str]
    series: Mapping[str, ArrayLike]
    y_label: str
    title: str = ""
    log_y: bool = False
    percent: bool = False
    errors: Mapping[str, ArrayLike] | None = None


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
    """A matrix in colours. A very large one is averaged in blocks.

    Attributes:
      x_ticks, y_ticks: a name for every column and row. With both, cells show their values.
      log: colour by the logarithm; the values must not be negative.
      limits: the ends of the colour scale, to share it between panels.
      box: `(first row, first column, rows, columns)` of a block to outline in red.
      deviations: a spread to show under each cell's value.
      shape: the matrix's rows and columns, if `values` holds only the means of its blocks.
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
    deviations: ArrayLike | None = None
    shape: tuple[int, int] | None = None

    @property
    def is_named(self) -> bool:
        """Whether every row and column has a name."""
        return self.x_ticks is not None and self.y_ticks is not None

    def coarse(self) -> Self:
        """The map as it is drawn. Cells much smaller than a pixel would only show as noise."""
        if max(np.shape(self.values)) <= MOST_CELLS or self.is_named:
            return self
        values: np.ndarray = np.asarray(self.values, np.float32)
        height, width = values.shape
        for axis, size in enumerate((height, width)):
            starts = np.arange(0, size, math.ceil(size / MOST_CELLS))
            counts = np.expand_dims(np.diff(starts, append=size), 1 - axis)
            values = np.add.reduceat(values, starts, axis) / counts.astype(np.float32)
        return replace(self, values=values, shape=(height, width))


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
    """Panels side by side, `columns` to a row, saved as `<name>.png`. `<name>.pdf` stacks them."""

    name: str
    caption: str
    panels: Sequence[Panel]
    columns: int = 3
