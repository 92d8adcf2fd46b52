"""Making images smaller, for `max_side`."""

import numpy as np
from PIL import Image

FILTER = Image.Resampling.BILINEAR


def fitted(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    """Two sides, shrunk in proportion until neither is longer than `max_side`.

    >>> fitted((4000, 3000), 32), fitted((28, 28), 32)
    ((32, 24), (28, 28))
    """
    if max_side is None or max(size) <= max_side:
        return size
    first, second = (max(round(side * max_side / max(size)), 1) for side in size)
    return first, second


def shrunk(images: np.ndarray, max_side: int | None) -> np.ndarray:
    """A batch of images at their `fitted` size."""
    count, *sides, channels = images.shape
    height, width = fitted((sides[0], sides[1]), max_side)
    if [height, width] == sides:
        return images
    result = np.empty((count, height, width, channels), images.dtype)
    # Plane by plane, which suits any number of channels, and floats as well as bytes.
    for row, channel in np.ndindex(count, channels):
        plane = Image.fromarray(images[row, ..., channel])
        result[row, ..., channel] = plane.resize((width, height), FILTER)
    return result
