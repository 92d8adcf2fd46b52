"""Images for the benchmarks: public sets, a part of one in a file, or generated ones."""

from pathlib import Path

import numpy as np
from scipy import fft

import jaxtilt as jt

CLASSES = 10
# How fast a generated image's amplitude falls with its frequency. This spreads the variances over
# seven orders of magnitude, as in CIFAR-10.
DECAY = 2.0


def load(name: str, folder: Path) -> jt.data.Dataset:
    """A public set, unless the folder holds an .npz of its name, which then stands for it."""
    file = folder / f"{name}.npz"
    if file.exists():
        return jt.data.load("npz", path=file)
    return jt.data.load("mnist_sample" if name == "digits" else name)


def generated(count: int, side: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """Smooth random colour images as bytes, and their labels. Each class adds its own pattern."""
    random = np.random.default_rng(0)
    frequency = np.hypot(*np.ogrid[:side, :side])[..., None]
    amplitude = ((1 + frequency) ** -DECAY).astype(np.float32)
    labels = random.integers(CLASSES, size=count)
    patterns, noise = np.split(
        random.standard_normal((CLASSES + count, side, side, 3), np.float32), [CLASSES]
    )
    fields = fft.idctn(amplitude * (noise + patterns[labels] / 2), axes=(1, 2), workers=-1)
    pixels = 128 + 48 * fields / fields.std()
    return pixels.round().clip(0, 255).astype(np.uint8), labels
