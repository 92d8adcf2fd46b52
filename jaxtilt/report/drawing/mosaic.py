"""Draws a grid of images on one pair of axes, which is far quicker than axes for each."""

import matplotlib as mpl
import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes

from jaxtilt.report.figures import ImageGrid

# Lengths are in widths of one image.
_CELL_INCHES, _GAP, _NOTE = 0.8, 0.07, 0.24
DPI = 130
# Larger images get a dot for each pixel, as long as a row of them is no wider than this.
_WIDEST_INCHES = 16


def inches(grid: ImageGrid) -> tuple[float, float]:
    """The width and height that the grid needs, its labels included."""
    _, width, height = _layout(grid)
    label = max(len(line) for name in grid.rows for line in name.split("\n"))
    headings = 0.3 * bool(grid.title) + 0.25 * bool(grid.columns)
    pixels = max(np.shape(images)[2] for images in grid.rows.values())
    cell = max(_CELL_INCHES, min(pixels / DPI, _WIDEST_INCHES / width))
    return cell * width + 0.075 * label + 0.2, cell * height + headings + 0.1


def draw(axes: Axes, grid: ImageGrid) -> None:
    """Draws the grid."""
    spans, width, height = _layout(grid)
    for (label, images), (top, bottom) in zip(grid.rows.items(), spans, strict=True):
        for column, image in enumerate(np.asarray(images)):
            left = column * (1 + _GAP)
            pixels = _signed(image) if label in grid.signed else _natural(image)
            axes.imshow(pixels, extent=(left, left + 1, bottom, top), interpolation="nearest")
            frame = patches.Rectangle((left, top), 1, bottom - top, fill=False, clip_on=False)
            axes.add_patch(frame).set(color="#c5ccd3", linewidth=0.5)
        for column, note in enumerate((grid.notes or {}).get(label, ())):
            middle = column * (1 + _GAP) + 0.5
            axes.text(middle, bottom + 0.04, _clipped(note), ha="center", va="top", fontsize=7.5)
    axes.set(xlim=(0, width), ylim=(height, 0), frame_on=False, anchor="N")
    axes.set_yticks([(top + bottom) / 2 for top, bottom in spans], list(grid.rows))
    headings = [_clipped(heading) for heading in grid.columns]
    axes.set_xticks(np.arange(len(headings)) * (1 + _GAP) + 0.5, headings, fontsize=8)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)


def _layout(grid: ImageGrid) -> tuple[list[tuple[float, float]], float, float]:
    """Each row's top and bottom, then the width and height of the whole."""
    spans, top, columns = [], 0.0, 1
    for label, images in grid.rows.items():
        count, height, width = np.shape(images)[:3]
        spans.append((top, top + height / width))
        top += height / width + _GAP + _NOTE * (label in (grid.notes or {}))
        columns = max(columns, count)
    return spans, columns * (1 + _GAP) - _GAP, top - _GAP


def _clipped(text: str, width: int = 13) -> str:
    """Long class names would run into their neighbours."""
    lines = text.split("\n")
    return "\n".join(line if len(line) <= width else f"{line[: width - 1]}…" for line in lines)


def _natural(image: np.ndarray) -> np.ndarray:
    """RGB in [0, 1]. Anything but three channels is shown as grey."""
    image = np.atleast_3d(image / 255 if image.dtype == np.uint8 else image.astype(float))
    if image.shape[-1] != 3:
        image = image.mean(-1, keepdims=True).repeat(3, -1)
    return image.clip(0, 1)


def _signed(image: np.ndarray) -> np.ndarray:
    """Colour round mid-grey, or one channel from blue (negative) through white to red."""
    image = np.atleast_3d(image.astype(float))
    scaled = 0.5 + 0.5 * image / (np.abs(image).max() or 1)
    return scaled if image.shape[-1] == 3 else mpl.colormaps["RdBu_r"](scaled.mean(-1))
