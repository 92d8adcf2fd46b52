"""Arrays of pixels as users save them, brought to (N, H, W, C) in uint8 or float32."""

import math
from collections.abc import Sequence

import numpy as np

from jaxtilt.core.pixel_range import check_channels_last, in_range, on_grid

_CHUNK = 2**18  # Values converted at a time, so that temporaries stay in the processor's cache.


def as_images(array: np.ndarray) -> np.ndarray:
    """Check a batch of images, and return it as `Split.images` describes."""
    images = in_range(_channels_last(array), "the images")
    images = images if images.dtype == np.uint8 else _bytes_if_exact(images)
    if images.shape[-1] == 4 and images[..., 3].min() == (255 if images.dtype == np.uint8 else 1):
        images = images[..., :3]  # An opaque alpha channel, as screenshots and plots have.
    return np.ascontiguousarray(images)


def as_batch(array: np.ndarray) -> np.ndarray:
    """Give an array that holds a single image, (H, W) or (H, W, C), a batch axis."""
    single = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3, 4))
    return array[None] if single else array


def alike(splits: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The images of several splits in one type, after checking that they have one shape."""
    shapes = list(dict.fromkeys(images.shape[1:] for images in splits))
    if len(shapes) > 1:
        raise ValueError(f"training images have shape {shapes[0]} and test images {shapes[1]}")
    if len({images.dtype for images in splits}) == 1:
        return list(splits)
    return [images / np.float32(255) if images.dtype == np.uint8 else images for images in splits]


def _channels_last(array: np.ndarray) -> np.ndarray:
    shape = array.shape
    if array.size == 0 or array.ndim not in (2, 3, 4):
        raise ValueError(f"images must have shape (N, H, W, C) or (N, H, W); got {shape}")
    if array.ndim == 2:
        side = math.isqrt(shape[1])
        if side * side != shape[1]:
            raise ValueError(
                f"the images are flat vectors of {shape[1]} values, which leaves their size and "
                "channel order open; reshape them to (N, H, W, C)"
            )
        return array.reshape(-1, side, side, 1)
    if array.ndim == 3:
        return array[..., None]
    check_channels_last(shape, "images")
    return array


def _bytes_if_exact(floats: np.ndarray) -> np.ndarray:
    levels = np.empty(floats.shape, np.uint8)
    rows = max(1, _CHUNK // floats[0].size)
    for start in range(0, len(floats), rows):
        chunk = floats[start : start + rows]
        if not on_grid(chunk):
            return floats.astype(np.float32, copy=False)
        levels[start : start + rows] = np.rint(chunk * np.float32(255))
    return levels
