"""Which values are pixels, for arrays and for files alike. It needs no JAX."""

from typing import Any

import numpy as np

ROUNDING = 1e-6  # How far float arithmetic may have moved a value off the 8-bit grid or [0, 1].
MOST_CHANNELS = 4  # Of an ordinary picture: red, green, blue and alpha.


def in_range(pixels: Any, name: str, slack: float = ROUNDING) -> Any:
    """Integers and booleans as uint8, and floats in [0, 1]: within `slack` of it, clipped."""
    kind = pixels.dtype.kind
    if kind not in "biuf" and pixels.dtype.name != "bfloat16":
        raise TypeError(f"{name} must be uint8 or floats in [0, 1], not {pixels.dtype}")
    if kind == "b":
        return pixels * np.uint8(255)
    if not pixels.size:
        return pixels
    with np.errstate(invalid="ignore"):
        low, high = float(pixels.min()), float(pixels.max())
    if kind in "iu":
        if low < 0 or high > 255:
            raise ValueError(f"{name} are integers from {low:g} to {high:g}; scale them to [0, 1]")
        if high <= 1:
            raise TypeError(
                f"{name} are integers, all 0 or 1, but white is 255; scale them, as uint8 or floats"
            )
        return pixels.astype(np.uint8, copy=False)
    if not np.isfinite([low, high]).all():
        raise ValueError(f"{name} contain NaN or infinite values")
    if low < -slack or high > 1 + slack:
        raise ValueError(
            f"{name} must lie in [0, 1] but run from {low:.7g} to {high:.7g}; {_advice(low, high)}"
        )
    return pixels if low >= 0 and high <= 1 else pixels.clip(0, 1)


def on_grid(pixels: Any) -> Any:
    """Whether all of these floats, in NumPy or JAX, are 8-bit levels as their dtype holds them.

    >>> bool(on_grid(np.float16([0, 0.2, 1]))), bool(on_grid(np.float32([0.5])))
    (True, False)
    """
    nearest = (pixels * np.float32(255)).round() / 255
    return (abs(nearest.astype(pixels.dtype) - pixels) <= ROUNDING).all()


def check_channels_last(shape: tuple[int, ...], name: str) -> None:
    """Refuses a batch whose shape reads as (N, C, H, W), as PyTorch has it."""
    if len(shape) != 4 or shape[3] <= MOST_CHANNELS:
        return
    _, first, second, last = shape
    grey_or_colour = first in (1, 3)
    few_bands = first <= MOST_CHANNELS < second
    square_bands = first < second == last
    if grey_or_colour or few_bands or square_bands:
        raise ValueError(f"{name} of shape {shape} look channels first; use .transpose(0, 2, 3, 1)")


def _advice(low: float, high: float) -> str:
    if low > -0.25 and high < 1.25:
        return "clip them"
    return "divide by 255" if low >= 0 else "normalise inside the classifier, not before it"
