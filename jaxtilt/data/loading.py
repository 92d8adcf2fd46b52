"""The two entry points. Each imports only the reader that it needs."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import platformdirs

from jaxtilt.data.dataset import Dataset
from jaxtilt.data.npz import load_npz, read_npz_images
from jaxtilt.data.public import load_public, load_sample
from jaxtilt.data.sources import SOURCES

_BY_PATH = {"npz": "an .npz file", "folder": "a folder of images", "tfds": "a TFDS name"}
_NAMES = ("mnist_sample", *SOURCES, *_BY_PATH)


def load(
    name: str, *, dir: str | Path | None = None, path: str | Path | None = None, extra: bool = False
) -> Dataset:
    """Load a labelled data set into memory.

    Args:
        name: `mnist_sample` (5,000 digits, no download), `mnist`, `fashion_mnist`, `cifar10`,
            `cifar100` or `svhn`; or `npz`, `folder` or `tfds` with a `path`.
        dir: The data folder, with one subfolder per set. Missing public sets are downloaded into
            it. Defaults to `JAXTILT_DATA`, or else the user's data folder.
        path: The .npz file, the folder with one subfolder per class, or the TFDS name.
        extra: Add SVHN's 531,131 extra images to its training split.

    Raises:
        FileNotFoundError: A file is missing and could not be downloaded.
        ValueError: A file is damaged or ambiguous, or the arguments do not go together.

    >>> digits = load("mnist_sample").select([3, 7])
    >>> digits.train.images.shape, digits.classes
    ((800, 28, 28, 1), ('3', '7'))
    """
    if name not in _NAMES:
        raise ValueError(f"Unknown data set {name!r}. Choose from {', '.join(_NAMES)}.")
    if extra and name != "svhn":
        raise ValueError(f"Only svhn has extra images; {name} has none.")
    root = dir or os.environ.get("JAXTILT_DATA") or platformdirs.user_data_path("jaxtilt", False)
    root = Path(root).expanduser()
    if name not in _BY_PATH:
        if path:
            raise ValueError(
                f"{name} takes no path: that is for {', '.join(_BY_PATH)}. To move the data "
                "folder, set dir."
            )
        return load_sample() if name == "mnist_sample" else load_public(name, root, extra)
    if not path:
        raise ValueError(f"{name} data needs a path: {_BY_PATH[name]}.")
    if name == "tfds":
        if find_spec("tensorflow_datasets") is None:
            raise ValueError(
                'Reading TFDS sets needs an extra. In the checkout: pip install ".[tfds]"'
            )
        from jaxtilt.data.tfds import load_tfds

        return load_tfds(str(path), root)
    path = _existing(path)
    if path.is_dir() != (name == "folder"):
        raise ValueError(f"{name} data needs {_BY_PATH[name]}, and {path} is not one.")
    if name == "npz":
        return load_npz(path)
    from jaxtilt.data.folder import load_folder

    return load_folder(path)


def read_images(path: str | Path) -> np.ndarray:
    """Read unlabelled images from an image file, a folder of them, or an .npz.

    Returns:
        Shape (N, H, W, C), as in `Split.images`. Image files give C = 1 if every pixel is grey.
    """
    path = _existing(path)
    if path.suffix.lower() == ".npz":
        return read_npz_images(path)
    from jaxtilt.data.folder import read_pictures

    return read_pictures(path)


def _existing(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path.absolute()} does not exist.")
    return path
