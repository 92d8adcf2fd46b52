"""Lays a figure's panels out, for the screen or for a paper. Matplotlib's state is left alone."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from PIL import Image

from jaxtilt.report.drawing import heat_map, mosaic, plots, text
from jaxtilt.report.drawing.frame import Frame, Room
from jaxtilt.report.figures import Bars, Curves, Figure, HeatMap, Histogram, ImageGrid, Panel

# Lengths are in inches. A column of ICML or CVPR is 3.25 wide, and a page's text about 9 high.
COLUMN_WIDTH, COLUMN_HEIGHT = 3.25, 8.5
# The height of a plot in a paper, at most and at least, and about what its labels add.
_TALLEST, _LOWEST, _LABELS = 1.8, 0.9, 0.75
_SCREEN = Room(width=COLUMN_WIDTH, widest=13, height=1.9)
_DOTS_PER_INCH = 160
_BETWEEN = 0.08
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.hinting": "no_hinting",  # So that text is as wide on the screen as it was measured.
    "text.color": "black",
    "font.family": text.FONTS,
    "pdf.fonttype": 42,  # TrueType; publishers refuse the default, Type 3.
    "pdf.use14corefonts": False,
    "image.composite_image": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.facecolor": "white",
    "axes.edgecolor": "black",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # Otherwise each drawing searches for the place of an unused title.
}
_DRAW: dict[type, Callable[..., Frame]] = {
    Curves: plots.curves,
    Bars: plots.bars,
    Histogram: plots.histogram,
    HeatMap: heat_map.draw,
    ImageGrid: mosaic.draw,
}


def png(figure: Figure) -> bytes:
    """The figure as a PNG, with its panels side by side."""
    with _style():
        canvas = FigureCanvasAgg(_sheet(figure.panels, figure.columns, _SCREEN))
        canvas.draw()
    file = io.BytesIO()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(
        file, "png", compress_level=3
    )
    return file.getvalue()


def pdf(figure: Figure) -> bytes:
    """The figure as a vector PDF with embedded fonts, its panels stacked in a paper's column."""
    panels, across = list(figure.panels), 1
    # Two rows of pictures of matrices stay legible as two columns.
    pictures = all(isinstance(panel, HeatMap) and not panel.is_named for panel in panels)
    if pictures and len(panels) == 2 * figure.columns > 2:
        pairs = zip(panels[: figure.columns], panels[figure.columns :], strict=True)
        panels, across = [panel for pair in pairs for panel in pair], 2
    width = (COLUMN_WIDTH - _BETWEEN * (across - 1)) / across
    height = max(min(COLUMN_HEIGHT / len(panels) - _LABELS, _TALLEST), _LOWEST)
    file = io.BytesIO()
    with _style():
        sheet = _sheet(panels, across, Room(width, width, height), COLUMN_WIDTH)
        FigureCanvasPdf(sheet).print_pdf(file, metadata={"CreationDate": None})
    return file.getvalue()


@contextlib.contextmanager
def _style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # A letter that the fonts lack shows as a box, which says as much as a warning would.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _sheet(
    panels: Sequence[Panel], columns: int, room: Room, width: float | None = None
) -> mpl.figure.Figure:
    """The panels, `columns` to a row, on a sheet that is just large enough, or `width` wide."""
    sheet = mpl.figure.Figure(dpi=_DOTS_PER_INCH, facecolor="white")
    frames = []
    for panel in panels:
        axes = sheet.add_axes((0, 0, 1, 1))
        axes.xaxis.set_visible(False)
        axes.yaxis.set_visible(False)
        frames.append(_DRAW[type(panel)](axes, panel, room))

    rows = [frames[start : start + columns] for start in range(0, len(frames), columns)]
    widths = [max(frame.width for frame in frames[c::columns]) for c in range(len(rows[0]))]
    widths = [width] if width and columns == 1 else widths
    tops = [max(frame.above for frame in row) for row in rows]
    heights = [
        top + max(frame.outer_height - frame.above for frame in row)
        for top, row in zip(tops, rows, strict=True)
    ]
    size = np.array([sum(widths) + _BETWEEN * (len(widths) - 1), sum(heights)])
    sheet.set_size_inches(*size)
    for down, row in enumerate(rows):
        for along, frame in enumerate(row):
            left = sum(widths[:along]) + _BETWEEN * along + (widths[along] - frame.width) / 2
            bottom = sum(heights[down:]) - tops[down] - frame.height
            box = np.array([[left + frame.left, bottom], [frame.inner_width, frame.height]])
            frame.axes.set_position(tuple((box / size).ravel()))
    return sheet
