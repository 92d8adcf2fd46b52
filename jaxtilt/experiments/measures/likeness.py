"""How alike two pictures are."""

import numpy as np
from jaxtyping import Float

from jaxtilt.core.shapes import ImagesLike


def psnr(first: ImagesLike, second: ImagesLike) -> Float[np.ndarray, " batch"]:
    """Each pair's peak signal-to-noise ratio, in decibels. Grey is compared with every channel.

    >>> psnr(np.array([[0.5, 0.5]]), np.array([[0.4, 0.6]])).round(3).tolist()
    [20.0]
    """
    pairs = zip(np.asarray(first), np.asarray(second), strict=True)
    errors = [np.square(_unit(one) - _unit(other)).mean(dtype=float) for one, other in pairs]
    with np.errstate(divide="ignore"):
        return -10 * np.log10(errors)


def _unit(image: np.ndarray) -> np.ndarray:
    return image / np.float32(255) if image.dtype == np.uint8 else image
