"""Arrays of pixels as users save them, brought to (N, H, W, C) in uint8 or float32."""

import math

import numpy as np

_CHUNK = 1 << 18  # Values converted at a time, so that temporaries stay in the processor's cache.
_ROUNDING = 1e-6  # How far float arithmetic may have moved a value off the 8-bit grid or [0, 1].


def as_images(array: np.ndarray) -> np.ndarray:
    """Check a batch of images, and return it as `Split.images` describes."""
    images = _scaled(_channels_last(array))
    if images.shape[-1] == 4 and images[..., 3].min() == (255 if images.dtype == np.uint8 else 1):
        images = images[..., :3]  # An opaque alpha channel, as screenshots and plots have.
    return np.ascontiguousarray(images)


def as_batch(array: np.ndarray) -> np.ndarray:
    """Give an array that holds a single image, (H, W) or (H, W, C), a batch axis."""
    single = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3, 4))
    return array[None] if single else array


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
    if (shape[1] < shape[3] and shape[2] == shape[3] > 4) or shape[1] <= 4 < shape[3]:
        raise ValueError(
            f"images of shape {shape} look channels-first; save images.transpose(0, 2, 3, 1)"
        )
    return array


def _scaled(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "b":
        return array * np.uint8(255)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"images of type {array.dtype} are not supported; save uint8 or float32")
    low, high = array.min(), array.max()
    if array.dtype.kind != "f":
        if low < 0 or high > 255:
            raise ValueError(
                f"integer pixels run from {low} to {high}; save 0 to 255, or floats in [0, 1]"
            )
        if (low, high) == (0, 1):
            raise ValueError(
                "integer pixels are all 0 or 1, but white is 255; multiply them by 255, or save "
                "booleans or floats"
            )
        return array.astype(np.uint8, copy=False)
    if not np.isfinite([low, high]).all():
        raise ValueError("the images contain NaN or infinity")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        fix = "undo their normalisation" if low < -_ROUNDING else "divide by 255 or save uint8"
        raise ValueError(f"float pixels must lie in [0, 1] but run from {low:g} to {high:g}; {fix}")
    return _bytes_if_exact(array)


def _bytes_if_exact(floats: np.ndarray) -> np.ndarray:
    levels = np.empty(floats.shape, np.uint8)
    rows = max(1, _CHUNK // floats[0].size)
    for start in range(0, len(floats), rows):
        chunk = floats[start : start + rows]
        nearest = np.rint(chunk * np.float32(255))
        if np.abs((nearest / 255).astype(chunk.dtype) - chunk).max() > _ROUNDING:
            return np.clip(floats, 0, 1, dtype=np.float32)
        levels[start : start + rows] = nearest
    return levels
