"""Draws curves, bars and histograms."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jaxtilt.report.drawing import text, ticks
from jaxtilt.report.drawing.frame import OVERHANG, Frame, Legend, Room
from jaxtilt.report.figures import Bars, Curve, Curves, Histogram

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"]
# Markers also tell curves apart in grey, and dashes and hatching do once the colours run out.
_MARKERS, _DASHES, _HATCHES = "os^DvPX<>", ("-", "-.", ":"), ("", "////", "....")
_LINES: dict[str, dict[str, Any]] = {
    "points": {"markersize": 3},
    "line": {"marker": ""},
    "dashed": {"marker": "", "linestyle": "--"},
    "steps": {"marker": "", "drawstyle": "steps-post"},
}
_LEVEL = "#566372"
_CATEGORY_INCHES = 0.7


def curves(axes: Axes, panel: Curves, room: Room) -> Frame:
    """Draws lines with their bands."""
    entries = {}
    for position, curve in enumerate(panel.curves):
        lost = np.isinf(np.asarray(curve.y, float)) | np.isinf(np.asarray(curve.x, float))
        entries[_counted(curve.label, lost.sum())] = _curve(axes, curve, position, panel.percent)
    for position, (label, level) in enumerate((panel.levels or {}).items()):
        if math.isfinite(level):
            dashes = ("--", ":", "-.")[position % 3]
            entries[label] = axes.axhline(level, color=_LEVEL, linestyle=dashes, linewidth=0.8)
    # A logarithmic axis needs something positive to show.
    log_x, log_y = panel.log_x and axes.dataLim.x1 > 0, panel.log_y and axes.dataLim.y1 > 0
    _scale(axes, log_x, log_y)
    if any(curve.notes for curve in panel.curves):
        axes.margins(0.12)
    frame = _with_y_axis(axes, room, panel.y_label, log=log_y, percent=panel.percent)
    whole = all((np.mod(_finite(curve.x), 1) == 0).all() for curve in panel.curves)
    kind = {"log": log_x, "percent": panel.percent_x, "whole": whole and not panel.percent_x}
    measured = np.unique(np.concatenate([[], *(_finite(curve.x) for curve in panel.curves)]))
    along = ticks.choose(axes.get_xlim(), frame.inner_width, measured, across=True, **kind)
    frame.x_axis(along, panel.x_label, grid=True)
    _notes(frame, panel)
    return _finished(frame, panel.title, entries)


def bars(axes: Axes, panel: Bars, room: Room) -> Frame:
    """Draws groups of bars."""
    centres, width = np.arange(len(panel.categories)), 0.8 / max(len(panel.series), 1)
    entries = {}
    for position, (label, values) in enumerate(panel.series.items()):
        x, lost = centres - 0.4 + (position + 0.5) * width, np.isinf(np.asarray(values, float))
        hatch = _HATCHES[position // len(COLOURS) % len(_HATCHES)]
        drawn = axes.bar(x, _finite(values), width, color=_colour(position), hatch=hatch)
        entries[_counted(label, lost.sum())] = drawn
        if label in (panel.errors or {}):
            low, high = np.asarray((panel.errors or {})[label])
            axes.vlines(x, *_edges(values, low, high, panel.percent), color="black", linewidth=0.8)
    log_y = panel.log_y and axes.dataLim.y1 > 0
    _scale(axes, False, log_y)
    if not log_y and axes.dataLim.y0 >= 0:
        axes.set_ylim(bottom=0)
    axes.set_xlim(-0.55, len(centres) - 0.45)
    wide = min(max(room.width, _CATEGORY_INCHES * len(centres)), room.widest)
    kind = {"log": log_y, "percent": panel.percent}
    frame = _with_y_axis(axes, room._replace(width=wide), panel.y_label, **kind)
    frame.categories(list(panel.categories))
    return _finished(frame, panel.title, entries)


def histogram(axes: Axes, panel: Histogram, room: Room) -> Frame:
    """Draws histograms over each other."""
    shown = {}
    for label, sample in panel.samples.items():
        values = np.ravel(np.asarray(sample, float))
        kept = values[np.isfinite(values) & ((values > 0) | (not panel.log_x))]
        shown[_counted(label, len(values) - len(kept))] = kept
    pooled = np.concatenate(list(shown.values()))
    edges = np.histogram_bin_edges(np.log(pooled) if panel.log_x else pooled, panel.bins)
    entries = {}
    for position, (label, values) in enumerate(shown.items()):
        counts, _ = np.histogram(np.log(values) if panel.log_x else values, edges)
        x = np.exp(edges) if panel.log_x else edges
        entries[label] = axes.stairs(counts, x, fill=True, alpha=0.65, color=_colour(position))
    _scale(axes, panel.log_x, False)
    frame = _with_y_axis(axes, room, "count", whole=True)
    along = ticks.choose(axes.get_xlim(), frame.inner_width, across=True, log=panel.log_x)
    frame.x_axis(along, panel.x_label)
    return _finished(frame, panel.title, entries)


def _curve(axes: Axes, curve: Curve, position: int, percent: bool) -> Line2D:
    x, y, colour = _finite(curve.x), _finite(curve.y), _colour(position)
    style = {
        "marker": _MARKERS[position % len(_MARKERS)],
        "linestyle": _DASHES[position // len(COLOURS) % len(_DASHES)] if len(x) > 1 else "",
        **_LINES[curve.style if len(x) > 1 else "points"],
    }
    (line,) = axes.plot(x, y, color=colour, linewidth=1.1, **style)
    crossed = curve.left is not None and curve.right is not None
    if curve.left is not None and curve.right is not None:
        axes.hlines(y, _finite(curve.left), _finite(curve.right), color=colour, linewidth=0.6)
    if curve.low is not None and curve.high is not None:
        low, high = _edges(y, curve.low, curve.high, percent)
        known = np.pad(np.isfinite(high - low), 1)
        # A band needs two neighbours, so a point without one gets a bar.
        barred = known[1:-1] & (crossed | ~(known[:-2] | known[2:]))
        if barred.any():
            axes.vlines(x[barred], low[barred], high[barred], color=colour, linewidth=0.6)
        if known.any() and not crossed:
            step: Any = "post" if curve.style == "steps" else None
            axes.fill_between(x, low, high, step=step, color=colour, alpha=0.18, linewidth=0)
    return line


def _notes(frame: Frame, panel: Curves) -> None:
    """Writes the points' notes, except those that would run into an earlier one."""
    axes, taken = frame.axes, list[np.ndarray]()
    to_shares, inches = axes.transScale + axes.transLimits, (frame.inner_width, frame.height)
    for position, curve in enumerate(panel.curves):
        for x, y, note in zip(_finite(curve.x), _finite(curve.y), curve.notes, strict=False):
            place = to_shares.transform((x, y)) * inches
            size = text.width(note, text.SMALL), text.height(note, text.SMALL)
            if np.isfinite(place).all() and not any((abs(place - p) < size).all() for p in taken):
                taken.append(place)
                style = {"color": _colour(position), "verticalalignment": "bottom"}
                beside = (size[0] / 2 + text.POINT, text.POINT)
                text.put(axes, note, (x, y), axes.transData, beside, text.SMALL, **style)


def _scale(axes: Axes, log_x: bool, log_y: bool) -> None:
    if log_x:
        axes.set_xscale("log")
    if log_y:
        axes.set_yscale("log")


def _with_y_axis(axes: Axes, room: Room, label: str, **kind: bool) -> Frame:
    frame = Frame(axes, room.width, room.height, right=OVERHANG)
    frame.y_axis(ticks.choose(axes.get_ylim(), room.height, (), **kind), label, grid=True)
    return frame


def _finished(frame: Frame, title: str, entries: Legend) -> Frame:
    frame.title(title)
    frame.legend(entries)
    return frame


def _edges(
    values: ArrayLike, low: ArrayLike, high: ArrayLike, percent: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The edges of a band. That of a share stays within 0 and 1."""
    shares = _finite(values)
    is_share = percent and not ((shares < 0) | (shares > 1)).any()
    least, most = (0, 1) if is_share else (-np.inf, np.inf)
    return _finite(low).clip(least, most), _finite(high).clip(least, most)


def _counted(label: str, lost: int) -> str:
    return f"{label} ({lost} off the scale)".lstrip() if lost else label


def _colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def _finite(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, float)
    return np.where(np.isfinite(values), values, np.nan)
