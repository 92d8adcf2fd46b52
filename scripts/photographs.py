"""Photographs at the size that ImageNet models take."""

from pathlib import Path

import numpy as np
from PIL import Image


def crops(files: list[Path], count: int) -> np.ndarray:
    """Seeded squares of half to all of a photograph's shorter side, from each in turn, at 224."""
    random, photographs = np.random.default_rng(0), [Image.open(f).convert("RGB") for f in files]
    result = []
    for number in range(count):
        photograph = photographs[number % len(files)]
        side = random.uniform(0.5, 1) * min(photograph.size)
        left, top = random.uniform(0, np.subtract(photograph.size, side))
        box = (left, top, left + side, top + side)
        result.append(np.asarray(photograph.resize((224, 224), Image.Resampling.BICUBIC, box)))
    return np.stack(result)
