"""Text that is measured before it is placed, so that no figure needs a search for its layout."""

import functools
import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import ScaledTranslation, Transform

# Both come with matplotlib. The first suits a paper set in Times, and is the quicker to embed.
FONTS = ["STIXGeneral", "DejaVu Sans"]
# Sizes are in points, and every other length is in inches.
LARGE, NORMAL, SMALL, SMALLEST = 9.5, 8.5, 7.5, 5.0
POINT = 1 / 72
LINE_SPACING = 1.15
GAP = 3 * POINT
_MEASURED_AT = 10.0


def width(text: str, size: float = NORMAL) -> float:
    """The width of the longest line."""
    widest = max(sum(map(_advance, line)) for line in text.split("\n"))
    return widest * size * POINT


def height(text: str, size: float = NORMAL) -> float:
    """The height of all lines; 0 for no text."""
    return len(text.splitlines()) * size * LINE_SPACING * POINT


def wrapped(text: str, room: float, size: float = NORMAL) -> str:
    """The text, in lines no wider than `room`."""
    fitted = text
    for characters in range(len(text), 0, -1):
        if width(fitted, size) <= room:
            break
        fitted = textwrap.fill(text, characters)
    return fitted


def clipped(text: str, room: float, size: float) -> str:
    """The text, cut to fit `room`. Its middle goes, since paths often differ only at the end."""
    shown = text
    for kept in reversed(range(len(text))):
        if width(shown, size) <= room:
            break
        shown = f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}"
    return shown


def put(
    axes: Axes,
    text: str,
    place: tuple[float, float],
    transform: Transform,
    offset: tuple[float, float] = (0, 0),
    size: float = NORMAL,
    **style: Any,
) -> None:
    """Adds text, `offset` inches from a place. It is centred unless `style` says otherwise."""
    if text:
        shifted = transform + ScaledTranslation(*offset, axes.figure.dpi_scale_trans)
        style = {"horizontalalignment": "center", "verticalalignment": "center"} | style
        style["linespacing"] = LINE_SPACING
        axes.add_artist(Text(*place, text, transform=shifted, size=size, clip_on=False, **style))


@functools.cache
def _advance(character: str) -> float:
    """A character's width with its spacing, in ems."""

    def measured(text: str) -> float:
        font = FontProperties(family=FONTS, size=_MEASURED_AT)
        return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]

    return (measured(f"|{character}|") - measured("||")) / _MEASURED_AT
