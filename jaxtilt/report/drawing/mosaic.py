"""Draws a grid of images on one pair of axes, with one picture for each row."""

import math
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from jaxtilt.report.drawing import text
from jaxtilt.report.drawing.frame import Frame, Room
from jaxtilt.report.figures import ImageGrid

_CELL_INCHES = 0.6
# The space between images, as a share of their width. Smaller images than this many pixels are
# enlarged, so that the space can be a whole number of them.
_SPACE, _FEWEST_PIXELS = 0.07, 28
_OUTLINE = "#c5ccd3"


def draw(axes: Axes, grid: ImageGrid, room: Room) -> Frame:
    """Draws the grid, in coordinates that are inches from its top left corner."""
    labels = {name: text.wrapped(name, room.width / 3, text.SMALL) for name in grid.rows}
    left = max(text.width(label, text.SMALL) for label in labels.values()) + 2 * text.GAP
    columns = max(len(np.asarray(images)) for images in grid.rows.values()) or 1
    # On the screen, large images get a dot for each pixel if there is room.
    pixels = max(np.shape(images)[2] for images in grid.rows.values()) * (1 + _SPACE)
    pitch = min(
        max(_CELL_INCHES, pixels / axes.figure.dpi), (room.widest - left - text.GAP) / columns
    )
    notes = grid.notes or {}
    small_print = [*grid.columns, *(note for row in notes.values() for note in row)]
    widest = max((text.width(note, 1) for note in small_print), default=0)
    size = float(np.clip(0.9 * pitch / (widest or 1e-9), text.SMALLEST, text.SMALL))

    def under_each(entries: Sequence[str], y: float, side: str) -> float:
        entries = [text.wrapped(entry, pitch, size) for entry in entries]
        for column, entry in enumerate(entries):
            place = (column + 0.5) * pitch, y
            text.put(axes, entry, place, axes.transData, size=size, verticalalignment=side)
        return max((text.height(entry, size) for entry in entries), default=0)

    top, outlines = 0.0, []
    for name, row in grid.rows.items():
        images = np.asarray(row)
        if not len(images):
            continue
        strip, share = _strip([(_signed if name in grid.signed else _natural)(x) for x in images])
        width, inset = share * pitch, (1 - share) * pitch / 2
        bottom = top + width * images.shape[1] / images.shape[2]
        extent = (inset, inset + len(images) * pitch, bottom, top)
        axes.imshow(strip, extent=extent, aspect="auto", interpolation="none", clip_on=False)
        for x in inset + pitch * np.arange(len(images)):
            outlines.append([(x, top), (x + width, top), (x + width, bottom), (x, bottom)])
        place, style = (-text.GAP, (top + bottom) / 2), {"horizontalalignment": "right"}
        text.put(axes, labels[name], place, axes.transData, (0, 0), text.SMALL, **style)
        bottom += under_each(notes.get(name, ()), bottom + text.POINT, "top")
        top = max(bottom, top + text.height(labels[name], text.SMALL)) + _SPACE * pitch
    outline = PolyCollection(outlines, facecolors="none", edgecolors=_OUTLINE, linewidths=0.4)
    axes.add_artist(outline).set_clip_on(False)
    axes.set(xlim=(0, columns * pitch), ylim=(top or 1, 0), frame_on=False)

    natural = left + columns * pitch + text.GAP
    spare = max(min(text.width(grid.title, text.LARGE) + 3 * text.GAP, room.widest) - natural, 0)
    frame = Frame(axes, natural + spare, top, left=left + spare / 2, right=text.GAP + spare / 2)
    frame.above += under_each(grid.columns, -text.POINT, "bottom")
    frame.title(grid.title)
    return frame


def _strip(images: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """RGB images in [0, 1] side by side, each with a space after it, and their share of it all."""
    factor = math.ceil(_FEWEST_PIXELS / images[0].shape[1])
    pixels = (
        np.rint(255 * np.nan_to_num(images)).astype(np.uint8).repeat(factor, 1).repeat(factor, 2)
    )
    width = pixels.shape[2]
    space = round(_SPACE * width)
    spaced = np.pad(pixels, ((0, 0), (0, 0), (0, space), (0, 0)), constant_values=255)
    return np.hstack(list(spaced)), width / (width + space)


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
    return scaled if image.shape[-1] == 3 else mpl.colormaps["RdBu_r"](scaled.mean(-1))[..., :3]
