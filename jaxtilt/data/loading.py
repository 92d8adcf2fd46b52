"""The two entry points, which pick a reader by name or by path."""

import os
from pathlib import Path

import numpy as np
import platformdirs

from jaxtilt.data.dataset import Dataset
from jaxtilt.data.public import load_public, load_sample


def load(
    name: str, *, dir: str | Path | None = None, path: str | Path | None = None, extra: bool = False
) -> Dataset:
    """Load a labelled data set into memory."""
    if name == "mnist_sample":
        return load_sample()
    root = dir or os.environ.get("JAXTILT_DATA") or platformdirs.user_data_path("jaxtilt")
    return load_public(name, Path(root).expanduser(), extra)


def read_images(path: str | Path) -> np.ndarray:
    """Read unlabelled images."""
    with np.load(path) as arrays:
        return arrays["images"]
