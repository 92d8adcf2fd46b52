"""What happens to pictures on their way: saving as real files, and resizing."""

import io
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxtilt.experiments.common.picture_files import as_image, encoded

Pixels: TypeAlias = UInt8[np.ndarray, "rows columns channels"]


def _saved(kind: str, pixels: Pixels, **options: object) -> Pixels:
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(encoded(pixels, kind, **options)))))


def _rescaled(factor: float, pixels: Pixels) -> Pixels:
    image = as_image(pixels)
    size = max(round(image.width * factor), 1), max(round(image.height * factor), 1)
    scaled = image.resize(size, Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(scaled.resize(image.size, Image.Resampling.LANCZOS)))


# JPEG halves the resolution of colour unless it is told not to.
CHANNELS: dict[str, Callable[[Pixels], Pixels]] = {
    "PNG": partial(_saved, "PNG"),
    "JPEG 100, full colour": partial(_saved, "JPEG", quality=100, subsampling=0),
    "JPEG 95, full colour": partial(_saved, "JPEG", quality=95, subsampling=0),
    "JPEG 95": partial(_saved, "JPEG", quality=95),
    "JPEG 75": partial(_saved, "JPEG", quality=75),
    "resized to 200% and back": partial(_rescaled, 2.0),
    "resized to 90% and back": partial(_rescaled, 0.9),
    "resized to 50% and back": partial(_rescaled, 0.5),
}


def passed_through(channel: str, images: UInt8[np.ndarray, " batch *image"]) -> np.ndarray:
    """Grey or RGB images after one of the `CHANNELS`."""
    return np.stack([CHANNELS[channel](image) for image in images])
