"""A set of encoded pictures, decoded into one uint8 array."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from jaxtilt.core.progress import progress
from jaxtilt.data.framing import Sizing
from jaxtilt.data.own.decoding import WHITE_16, Decoded, Picture, decode

MAX_BYTES = 64 * 2**30

_THREADED_PIXELS = 96 * 96  # Smaller pictures spend their time in Python, where threads only queue.
_MOST_THREADS = 8  # Each can hold a picture at its full size.
_AHEAD = 128  # Decoded pictures that may wait in memory.
_SENSOR_WHITES = (2**10 - 1, 2**12 - 1, 2**14 - 1)
_DARK = 2**12  # Below this, 16-bit values are all but black.
_logger = logging.getLogger(__name__)


class _MixedSizesError(ValueError):
    pass


def decode_all(pictures: Sequence[Picture], sizing: Sizing = None) -> np.ndarray:
    """Decode pictures to (N, H, W, 3), or to (N, H, W, 1) if every pixel is grey.

    Each is brought to `sizing` as it is decoded. If their sizes still differ, each gives its
    central square.
    """
    try:
        return _at_their_depth(pictures, sizing, square=False)
    except _MixedSizesError:
        if sizing is None:
            raise
    _logger.warning(
        f"The images differ in shape, so each gives its central square, at {sizing}×{sizing}."
    )
    return _at_their_depth(pictures, sizing, square=True)


def check_size(count: int, height: int, width: int, channels: int) -> None:
    """Refuse a set that would take more than `MAX_BYTES` once decoded."""
    size = count * height * width * channels
    if size > MAX_BYTES:
        raise ValueError(
            f"{count:,} images of {width}×{height} take {size / 2**30:,.0f} GiB, and the limit is "
            f"{MAX_BYTES >> 30} GiB. Use fewer, or shrink them with data.max_side."
        )


def _at_their_depth(pictures: Sequence[Picture], sizing: Sizing, square: bool) -> np.ndarray:
    """16-bit files often hold fewer bits. The whole set shows how many: one picture may be dark."""
    read = partial(decode, sizing=sizing, square=square)
    images, peaks = _stacked(pictures, partial(read, white=WHITE_16), sizing is not None)
    peak = max(peaks.values(), default=0)
    if 0 < peak <= 255 or peak in _SENSOR_WHITES:
        white = max(peak, 255)
        _logger.warning(f"The 16-bit images hold values up to {peak}, so {white} is read as white.")
        del images
        return _stacked(pictures, partial(read, white=white), sizing is not None)[0]
    if 0 < peak < _DARK:
        raise ValueError(
            f"The 16-bit images, such as {next(iter(peaks))}, hold no value above {_DARK - 1}, and "
            "would be almost black. If they have 8 to 12 bits, scale them so that white is "
            f"{WHITE_16}, or save an .npz of floats in [0, 1]."
        )
    return images


def _stacked(
    pictures: Sequence[Picture], read: Callable[[Picture], Decoded], reducing: bool
) -> tuple[np.ndarray, dict[str, int]]:
    """The images, and the highest value in each 16-bit file."""
    height, width, channels = read(pictures[0]).pixels.shape
    check_size(len(pictures), height, width, channels)
    images, peaks = np.empty((len(pictures), height, width, 1), np.uint8), {}
    threaded = reducing or height * width >= _THREADED_PIXELS
    for index, (image, peak) in enumerate(_each(read, pictures, threaded)):
        if image.shape[:2] != (height, width):
            raise _MixedSizesError(
                f"Images must all have one size, but {pictures[0].name} is {width}×{height} "
                f"and {pictures[index].name} is {image.shape[1]}×{image.shape[0]}. Set "
                "data.max_side to bring them to one."
            )
        if image.shape[2] > images.shape[3] and (image != image[..., :1]).any():
            grey, images = images[:index], np.empty((len(pictures), *image.shape), np.uint8)
            images[:index] = grey
        images[index] = image[..., : images.shape[3]]
        if peak is not None:
            peaks[pictures[index].name] = peak
    return images, peaks


def _each(
    read: Callable[[Picture], Decoded], pictures: Sequence[Picture], threaded: bool
) -> Iterator[Decoded]:
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool, progress("reading pictures", len(pictures)) as bar:
        for start in range(0, len(pictures), _AHEAD):
            for decoded in (pool.map if threaded else map)(read, pictures[start : start + _AHEAD]):
                yield decoded
                bar.update()
