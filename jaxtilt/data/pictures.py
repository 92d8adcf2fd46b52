"""Encoded pictures (PNG, JPEG and so on), decoded into one uint8 array."""

import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxtilt.data.dataset import Dataset, Split
from jaxtilt.data.errors import reading

MAX_BYTES = 64 << 30

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_THREADED_PIXELS = 96 * 96  # Smaller pictures spend their time in Python, where threads only queue.
_AHEAD = 128  # Decoded pictures that may wait in memory.


class Picture(NamedTuple):
    """A picture's file or its bytes, and what to call it in an error."""

    name: str
    content: Path | bytes


def decode_dataset(plan: Dataset, pictures: Sequence[Picture]) -> Dataset:
    """Fill a data set that was assembled from `positions` in `pictures`, with no second copy."""
    order = np.concatenate([plan.train.images, plan.test.images])
    train, test = np.split(decode_all([pictures[i] for i in order]), [len(plan.train.labels)])
    return replace(plan, train=Split(train, plan.train.labels), test=Split(test, plan.test.labels))


def decode_all(pictures: Sequence[Picture]) -> np.ndarray:
    """Decode pictures of one size to (N, H, W, 3), or to (N, H, W, 1) if every pixel is grey."""
    height, width, channels = _decode(pictures[0]).shape
    check_size(len(pictures), height, width, channels)
    images = np.empty((len(pictures), height, width, 1), np.uint8)
    for index, image in enumerate(_decoded(pictures, height * width >= _THREADED_PIXELS)):
        if image.shape[:2] != (height, width):
            raise ValueError(
                f"Images must all have one size, but {pictures[0].name} is {width}×{height} "
                f"and {pictures[index].name} is {image.shape[1]}×{image.shape[0]}. Resize them."
            )
        if image.shape[2] > images.shape[3] and (image != image[..., :1]).any():
            grey, images = images[:index], np.empty((len(pictures), *image.shape), np.uint8)
            images[:index] = grey
        images[index] = image[..., : images.shape[3]]
    return images


def check_size(count: int, height: int, width: int, channels: int) -> None:
    """Refuse a set that would take more than `MAX_BYTES` once decoded."""
    size = count * height * width * channels
    if size > MAX_BYTES:
        raise ValueError(
            f"{count:,} images of {width}×{height} take {size / 2**30:,.0f} GiB, and the limit is "
            f"{MAX_BYTES >> 30} GiB. Use fewer, or resize them first."
        )


def _decoded(pictures: Sequence[Picture], threaded: bool) -> Iterator[np.ndarray]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(pictures), _AHEAD):
            yield from (pool.map if threaded else map)(_decode, pictures[start : start + _AHEAD])


def _decode(picture: Picture) -> np.ndarray:
    name, content = picture
    with reading(name):
        # Given a path, Pillow maps a grey TIFF into memory, and scrambles it if it is rotated.
        source = io.BytesIO(content if isinstance(content, bytes) else content.read_bytes())
        try:
            image = Image.open(source, formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise ValueError(f"it is damaged, or none of {', '.join(_FORMATS)}") from error
        with image:
            # Cameras add previews to a JPEG as further frames, which Pillow calls MPO.
            if getattr(image, "is_animated", False) and image.format != "MPO":
                raise ValueError("it has several frames; save one image per file")
            ImageOps.exif_transpose(image, in_place=True)
            return np.atleast_3d(_pixels(image))


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return np.rint(np.asarray(image) / 257).astype(np.uint8)
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; use 8 or 16 bits, or an .npz")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
