"""Which values are pixels, for arrays and for files alike. It needs no JAX."""

from typing import Any

import numpy as np

ROUNDING = 1e-6  # How far float arithmetic may have moved a value off the 8-bit grid or [0, 1].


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


def _advice(low: float, high: float) -> str:
    if low > -0.25 and high < 1.25:
        return "clip them"
    return "divide by 255" if low >= 0 else "normalise inside the classifier, not before it"
