"""Draws a matrix in colours: with its values if its cells are named, or else with a colour bar."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import colors, patches
from matplotlib.axes import Axes

from jaxtilt.report.drawing import text, ticks
from jaxtilt.report.drawing.frame import TICK, Frame, Room
from jaxtilt.report.drawing.plots import COLOURS
from jaxtilt.report.drawing.ticks import Ticks
from jaxtilt.report.figures import HeatMap
from jaxtilt.report.table import number

# One hue from light to dark, which survives colour blindness and grey print.
_SCALE = mpl.colormaps["Blues"].with_extremes(bad="white")
_DARK = 0.6
_BAR_GAP, _BAR_WIDTH = 0.05, 0.07


def draw(axes: Axes, panel: HeatMap, room: Room) -> Frame:
    """Draws the map."""
    panel = panel.coarse()
    values = np.ma.masked_invalid(np.asarray(panel.values, float))
    rows, columns = panel.shape or values.shape
    log = panel.log and bool((values > 0).filled(False).any())
    low, high = panel.limits or (None, None)
    scale = (colors.LogNorm if log else colors.Normalize)(low, high, clip=True)
    scale.autoscale_None(values if values.count() else [0, 1])
    shades = scale(values)
    across, down = (-0.5, columns - 0.5), (rows - 0.5, -0.5)

    frame = Frame(axes, room.width, room.height)
    named = (
        None
        if panel.y_ticks is None
        else [text.clipped(name, room.width / 3, text.SMALL) for name in panel.y_ticks]
    )
    upright = (
        ticks.choose(down, room.height, whole=True) if named is None else Ticks(range(rows), named)
    )
    frame.y_axis(upright, panel.y_label)
    if panel.is_named:
        axes.pcolormesh(range(columns), range(rows), shades, cmap=_SCALE, vmin=0, vmax=1)
        _write_values(frame, panel, np.ma.filled(shades, 0))
    else:
        _image(axes, shades, extent=(*across, *down))
        _colour_bar(frame, scale, log, panel.percent)
    axes.set(xlim=across, ylim=down)
    if panel.x_ticks is None:
        frame.x_axis(
            ticks.choose(across, frame.inner_width, across=True, whole=True), panel.x_label
        )
    else:
        frame.categories(list(panel.x_ticks), panel.x_label)
    if panel.box is not None:
        row, column, height, width = panel.box
        outline = patches.Rectangle((column - 0.5, row - 0.5), width, height, fill=False)
        axes.add_artist(outline).set(color=COLOURS[1], clip_on=False, zorder=3)
    frame.title(panel.title)
    return frame


def _image(axes: Axes, shades: np.ndarray, **place: Any) -> None:
    axes.imshow(_SCALE(shades, bytes=True), aspect="auto", interpolation="none", **place)


def _colour_bar(frame: Frame, scale: colors.Normalize, log: bool, percent: bool) -> None:
    low, high = float(scale.vmin or 0), float(scale.vmax or 0)
    if low >= high:
        return
    marks = ticks.choose((low, high), frame.height, log=log, percent=percent)
    frame.right += _BAR_GAP + _BAR_WIDTH + TICK + marks.width() + text.GAP
    start, end = (1 + inches / frame.inner_width for inches in (_BAR_GAP, _BAR_GAP + _BAR_WIDTH))
    place = {"extent": (start, end, 0, 1), "transform": frame.axes.transAxes, "clip_on": False}
    _image(frame.axes, np.linspace(1, 0, _SCALE.N)[:, None], **place)
    frame.right_ticks(marks._replace(places=[float(scale(x)) for x in marks.places]), end)


def _write_values(frame: Frame, panel: HeatMap, shades: np.ndarray) -> None:
    values = np.asarray(panel.values, float)
    spreads = np.full_like(values, np.nan) if panel.deviations is None else panel.deviations
    entries = {}
    for place, value in np.ndenumerate(values):
        spread = float(np.asarray(spreads, float)[place])
        lines = [f"{value:.1%}" if panel.percent else number(value)] * (not np.isnan(value))
        if np.isfinite(spread):
            lines.append(f"± {100 * spread:.1f}" if panel.percent else f"± {number(spread, 2)}")
        entries[place] = "\n".join(lines)
    widest = max(text.width(entry, 1) for entry in entries.values()) * values.shape[1]
    tallest = max(text.height(entry, 1) for entry in entries.values()) * len(values)
    fitting = 0.9 * min(frame.inner_width / (widest or 1e-9), frame.height / (tallest or 1e-9))
    size, axes = min(fitting, text.SMALL), frame.axes
    for (row, column), entry in entries.items():
        ink = "white" if shades[row, column] > _DARK else "black"
        text.put(axes, entry, (column, row), axes.transData, size=size, color=ink)
