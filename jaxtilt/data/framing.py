"""How a model wants a picture of any size to be scaled and cropped."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from jaxtilt.data.resizing import FILTER, shrunk

Size = tuple[int, int]


@dataclass(frozen=True)
class Framing:
    """Scale a picture, and take its centre. A picture that has the right size is left as it is.

    >>> Framing((224, 224), scaled=(256, 256)).apply(Image.new("RGB", (640, 480))).size
    (224, 224)

    Attributes:
        size: The rows and columns of the result.
        scaled: The rows and columns that the picture is first scaled to cover. By default `size`.
        stretch: Scale it to exactly those, and not in proportion.
        resample: One of Pillow's `Image.Resampling` filters.
        round_margins: Round half of an odd margin as torchvision does. Transformers rounds down.
    """

    size: Size
    scaled: Size | None = None
    stretch: bool = False
    resample: int = int(FILTER)
    round_margins: bool = True

    def __post_init__(self) -> None:
        # JSON gives lists, and a Flax module's fields must be hashable.
        size, scaled = tuple(self.size), tuple(self.scaled or self.size)
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "scaled", scaled)
        if len(size) != 2 or min(size) < 1 or scaled[0] < size[0] or scaled[1] < size[1]:
            raise ValueError(f"a picture that is scaled to {scaled} cannot be cropped to {size}")

    def apply(self, picture: Image.Image) -> Image.Image:
        """The picture at `size`."""
        rows, columns = self.size
        if picture.size == (columns, rows):
            return picture
        height, width = self._scaled(picture.height, picture.width)
        half = round if self.round_margins else int
        top, left = half((height - rows) / 2), half((width - columns) / 2)
        # Only the part that is kept is scaled, since a thin strip would grow enormous.
        box = (
            left * picture.width / width,
            top * picture.height / height,
            (left + columns) * picture.width / width,
            (top + rows) * picture.height / height,
        )
        return picture.resize((columns, rows), self.resample, box)

    def _scaled(self, height: int, width: int) -> Size:
        rows, columns = self.scaled or self.size
        if self.stretch:
            return rows, columns
        return max(rows, columns * height // width), max(columns, rows * width // height)


# The longest side that pictures are shrunk to, or a model's framing, or None to leave them.
Sizing = int | Framing | None


def resized(images: np.ndarray, sizing: Sizing) -> np.ndarray:
    """A batch of images, brought to `sizing`."""
    if not isinstance(sizing, Framing):
        return shrunk(images, sizing)
    if images.shape[1:3] == sizing.size:
        return images
    result = np.empty((len(images), *sizing.size, images.shape[3]), images.dtype)
    for row, channel in np.ndindex(len(images), images.shape[3]):
        result[row, ..., channel] = sizing.apply(Image.fromarray(images[row, ..., channel]))
    # A bicubic filter overshoots, and only bytes are clipped by Pillow.
    return result if images.dtype == np.uint8 else result.clip(0, 1)
