"""Draws figure descriptions with matplotlib, leaving its global state alone."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import numpy as np
from matplotlib import colors, patches
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.container import Container
from numpy.typing import ArrayLike

from jaxtilt.report.drawing import mosaic, ticks
from jaxtilt.report.figures import Bars, Curves, Figure, HeatMap, Histogram, ImageGrid, Panel
from jaxtilt.report.table import number

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"]
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e9ed",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_LINES: dict[str, dict[str, Any]] = {
    "points": {"markersize": 4},
    "line": {"marker": ""},
    "dashed": {"marker": "", "linestyle": "--"},
    "steps": {"marker": "", "drawstyle": "steps-post"},
}
_PLOT_INCHES = (4.2, 3.1)


def png(figure: Figure) -> bytes:
    """The figure as a PNG."""
    columns = min(figure.columns, len(figure.panels))
    rows = math.ceil(len(figure.panels) / columns)
    sizes = np.zeros((rows, columns, 2))
    sizes.reshape(-1, 2)[: len(figure.panels)] = [_inches(panel) for panel in figure.panels]
    widths, heights = sizes[..., 0].max(0), sizes[..., 1].max(1)
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # A letter that the font lacks shows as a box, which says as much as a warning would.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = mpl.figure.Figure(
            (widths.sum(), heights.sum()), dpi=mosaic.DPI, layout="constrained"
        )
        grid = canvas.add_gridspec(rows, columns, width_ratios=widths, height_ratios=heights)
        for position, panel in enumerate(figure.panels):
            axes = canvas.add_subplot(grid[position])
            _DRAW[type(panel)](axes, panel)
            # Only a grid has headings that its title must be moved above, which takes a search.
            axes.set_title(panel.title, y=None if isinstance(panel, ImageGrid) else 1)
        file = io.BytesIO()
        FigureCanvasAgg(canvas).print_png(file)  # savefig would go through the figure twice.
    return file.getvalue()


def _inches(panel: Panel) -> tuple[float, float]:
    if isinstance(panel, ImageGrid):
        return mosaic.inches(panel)
    width, height = _PLOT_INCHES
    labels: list[str] = []
    if isinstance(panel, Curves):
        labels = [*(curve.label for curve in panel.curves), *(panel.levels or ())]
    elif isinstance(panel, Histogram):
        labels = list(panel.samples)
    elif isinstance(panel, Bars):
        labels, width = list(panel.series), max(width, min(len(panel.categories), 14))
    return width, height + 0.17 * math.ceil(len(labels) / _legend_columns(labels))


def _colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def _finite(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, float)
    return np.where(np.isfinite(values), values, np.nan)


def _legend(axes: Axes, entries: Mapping[str, Artist | Container]) -> None:
    entries = {label: handle for label, handle in entries.items() if label}
    if entries:
        # Under the axis label, where it can hide no data.
        axes.legend(
            entries.values(),
            entries.keys(),
            ncols=_legend_columns(entries),
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.2,
        )


def _legend_columns(labels: Iterable[str]) -> int:
    return max(56 // (max(map(len, labels), default=0) + 7), 1)


def _curves(axes: Axes, panel: Curves) -> None:
    entries = {}
    for position, curve in enumerate(panel.curves):
        x, colour = np.asarray(curve.x, float), _colour(position)
        style = {"marker": "os^D"[position // len(_COLOURS) % 4], **_LINES[curve.style]}
        (entries[curve.label],) = axes.plot(x, _finite(curve.y), color=colour, **style)
        if curve.low is not None and curve.high is not None:
            low, high = _finite(curve.low), _finite(curve.high)
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    for position, (label, level) in enumerate((panel.levels or {}).items()):
        if math.isfinite(level):
            dashes = ("--", ":", "-.")[position % 3]
            entries[label] = axes.axhline(level, color="#566372", linestyle=dashes, linewidth=1)
    # A logarithmic axis needs something positive to show.
    log_x, log_y = panel.log_x and axes.dataLim.x1 > 0, panel.log_y and axes.dataLim.y1 > 0
    axes.set(xlabel=panel.x_label, xscale="log" if log_x else "linear")
    axes.set(ylabel=panel.y_label, yscale="log" if log_y else "linear")
    axes.grid(True)
    whole = all((np.mod(_finite(curve.x), 1) == 0).all() for curve in panel.curves)
    ticks.place(axes.xaxis, whole=whole)
    ticks.place(axes.yaxis, panel.percent)
    _legend(axes, entries)


def _bars(axes: Axes, panel: Bars) -> None:
    centres, width = np.arange(len(panel.categories)), 0.8 / max(len(panel.series), 1)
    entries = {}
    for position, (label, values) in enumerate(panel.series.items()):
        x = centres - 0.4 + (position + 0.5) * width
        entries[label] = axes.bar(x, _finite(values), width, color=_colour(position))
    axes.set_xticks(centres, [textwrap.fill(name, 14) for name in panel.categories], fontsize=8)
    axes.set(ylabel=panel.y_label, yscale="log" if panel.log_y else "linear")
    axes.grid(True, axis="y")
    ticks.place(axes.yaxis, panel.percent)
    _legend(axes, entries)


def _histogram(axes: Axes, panel: Histogram) -> None:
    shown = {}
    for label, sample in panel.samples.items():
        values = np.ravel(np.asarray(sample, float))
        kept = values[np.isfinite(values) & ((values > 0) | (not panel.log_x))]
        missing = len(values) - len(kept)
        shown[f"{label} ({missing} off the scale)" if missing else label] = kept
    pooled = np.concatenate(list(shown.values()))
    edges = np.histogram_bin_edges(np.log(pooled) if panel.log_x else pooled, panel.bins)
    entries = {}
    for position, (label, values) in enumerate(shown.items()):
        counts, _ = np.histogram(np.log(values) if panel.log_x else values, edges)
        x = np.exp(edges) if panel.log_x else edges
        entries[label] = axes.stairs(counts, x, fill=True, alpha=0.65, color=_colour(position))
    axes.set(xlabel=panel.x_label, ylabel="count", xscale="log" if panel.log_x else "linear")
    ticks.place(axes.xaxis)
    ticks.place(axes.yaxis, whole=True)
    _legend(axes, entries)


def _heat_map(axes: Axes, panel: HeatMap) -> None:
    panel = panel.coarse()
    values = _finite(panel.values)
    rows, columns = panel.shape or values.shape
    low, high = panel.limits or (None, None)
    scale = (colors.LogNorm if panel.log else colors.Normalize)(low, high, clip=True)
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(
        values, "Blues", scale, aspect="auto", interpolation="nearest", extent=extent
    )
    bar = axes.figure.colorbar(image, ax=axes)
    bar.outline.set_visible(False)
    ticks.place(bar.ax.yaxis, panel.percent)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    for axis, names in ((axes.xaxis, panel.x_ticks), (axes.yaxis, panel.y_ticks)):
        if names is None:
            ticks.place(axis, whole=True)
        else:
            axis.set_ticks(range(len(names)), names)
    if panel.x_ticks is not None and panel.y_ticks is not None:
        for (row, column), value in np.ndenumerate(np.asarray(panel.values, float)):
            text = f"{value:.1%}" if panel.percent else number(value)
            ink = "white" if np.isfinite(value) and scale(value) > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)
    if panel.box is not None:
        row, column, height, width = panel.box
        corner = (column - 0.5, row - 0.5)
        axes.add_patch(
            patches.Rectangle(corner, width, height, fill=False, color="#d7191c", clip_on=False)
        )


_DRAW: dict[type, Callable[..., None]] = {
    Curves: _curves,
    Bars: _bars,
    Histogram: _histogram,
    HeatMap: _heat_map,
    ImageGrid: mosaic.draw,
}
