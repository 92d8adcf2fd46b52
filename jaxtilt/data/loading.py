"""The entry points."""

import logging
import operator
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import platformdirs

from jaxtilt.data.dataset import Dataset, listed, numbers
from jaxtilt.data.framing import Framing, Sizing, resized
from jaxtilt.data.matching import match_classes
from jaxtilt.data.own.folder import list_folder, list_labelled, read_pictures
from jaxtilt.data.own.label_table import LabelTable
from jaxtilt.data.own.listing import Listing
from jaxtilt.data.own.npz import list_npz, read_npz_images
from jaxtilt.data.public.sets import load_public, load_sample
from jaxtilt.data.public.sources import SOURCES

_MOST_CLASSES = 2**15  # ImageNet-21k's fit. Larger numbers are names, not a model's outputs.
_logger = logging.getLogger(__name__)
_BY_PATH = {"npz": "an .npz file", "folder": "a folder of images", "tfds": "a TFDS name"}
_NAMES = ("mnist_sample", *SOURCES, *_BY_PATH)


def load(
    name: str,
    *,
    dir: str | Path | None = None,
    path: str | Path | None = None,
    labels: str | Path | None = None,
    file_column: str | int | None = None,
    label_column: str | int | None = None,
    extra: bool = False,
    max_side: int | None = None,
    framing: Framing | None = None,
    model_classes: int | Sequence[str] | None = None,
) -> Dataset:
    """Load a labelled data set into memory.

    Args:
        name: `mnist_sample` (5,000 digits, no download), `mnist`, `fashion_mnist`, `cifar10`,
            `cifar100` or `svhn`; or `npz`, `folder` or `tfds` with a `path`.
        dir: The data folder, with one subfolder per set. Missing public sets are downloaded into
            it. Defaults to `JAXTILT_DATA`, or else the user's data folder.
        path: The .npz file, the folder of images, or the TFDS name.
        labels: A CSV file with the name and the label of each picture in the folder. Class numbers
            in it are kept as they are. Without it, the folder has one subfolder per class.
        file_column, label_column: That table's columns, by heading or by number from 1. They are
            only needed where it is ambiguous.
        extra: Add SVHN's 531,131 extra images to its training split.
        max_side: Shrink larger images, as they are read, until their longer side is this long.
        framing: Scale and crop each image for a model instead, as `Model.framing` says.
        model_classes: The class names of a finished model, or its number of outputs. The labels
            are then that model's, and the result has only a test split: the source's own, or else
            all of its images.

    Raises:
        FileNotFoundError: A file is missing and could not be downloaded.
        ValueError: A file is damaged or ambiguous, or the arguments do not go together.

    >>> digits = load("mnist_sample").select([3, 7])
    >>> digits.train.images.shape, digits.classes
    ((800, 28, 28, 1), ('3', '7'))
    """
    sizing = _sizing(max_side, framing)
    table = label_table(labels, file_column, label_column)
    listing = list_source(name, dir=dir, path=path, extra=extra, max_side=max_side, table=table)
    only_to_test = listing.one_per_class or not len(listing.given.train.labels)
    stated = None if listing.ordered else numbers(listing.given.classes)
    has_gaps = stated and stated[0] >= 0 and len(stated) <= stated[-1] < _MOST_CLASSES
    if stated and has_gaps and model_classes is None:
        if only_to_test:
            model_classes = stated[-1] + 1
        elif table is not None:
            match = match_classes(listing, stated[-1] + 1)
            return listing.filled(listing.divided().relabel(match.labels, match.names), sizing)
        else:
            _logger.warning(
                f"For training, the labels {listed(listing.given.classes)} are numbered from 0. "
                "To keep them for a finished model, pass model_classes."
            )
    if model_classes is not None:
        match = match_classes(listing, model_classes)
        return listing.filled(listing.for_testing().relabel(match.labels, match.names), sizing)
    part = listing.for_testing() if only_to_test else listing.for_training()
    return listing.filled(part, sizing)


def label_table(
    path: str | Path | None, file_column: str | int | None, label_column: str | int | None
) -> LabelTable | None:
    """The table that the settings of `load` describe, if any."""
    if path is not None:
        return LabelTable(_existing(path), file_column, label_column)
    if file_column is not None or label_column is not None:
        raise ValueError("file_column and label_column are for a table; give its file as labels.")
    return None


def data_dir(dir: str | Path | None) -> Path:
    """The folder of public sets: the given one, or `JAXTILT_DATA`, or the user's data folder."""
    root = dir or os.environ.get("JAXTILT_DATA") or platformdirs.user_data_path("jaxtilt", False)
    return Path(root).expanduser()


def list_source(
    name: str,
    *,
    dir: str | Path | None,
    path: str | Path | None,
    extra: bool,
    max_side: int | None,
    limit: int | None = None,
    table: LabelTable | None = None,
) -> Listing:
    """The source that `load` would read. `max_side` and `limit` say how much of it is wanted."""
    if name not in _NAMES:
        raise ValueError(f"Unknown data set {name!r}. Choose from {', '.join(_NAMES)}.")
    if extra and name != "svhn":
        raise ValueError(f"Only svhn has extra images; {name} has none.")
    if table is not None and name != "folder":
        raise ValueError(f"A table of labels is for a folder of images, not for {name} data.")
    root = data_dir(dir)
    if name not in _BY_PATH:
        if path:
            raise ValueError(
                f"{name} takes no path: that is for {', '.join(_BY_PATH)}. To move the data "
                "folder, set dir."
            )
        public = load_sample() if name == "mnist_sample" else load_public(name, root, extra)
        return Listing(public, ordered=True, public=True)
    if not path:
        raise ValueError(f"{name} data needs a path: {_BY_PATH[name]}.")
    if name == "tfds":
        if find_spec("tensorflow_datasets") is None:
            raise ValueError(
                'Reading TFDS sets needs an extra. In the checkout: pip install ".[tfds]"'
            )
        from jaxtilt.data.own.tfds import list_tfds

        return list_tfds(str(path), root, max_side, limit)
    path = _existing(path)
    if path.is_dir() != (name == "folder"):
        raise ValueError(f"{name} data needs {_BY_PATH[name]}, and {path} is not one.")
    if name == "npz":
        return list_npz(path)
    return list_folder(path) if table is None else list_labelled(path, table)


def read_images(
    path: str | Path,
    *,
    max_side: int | None = None,
    framing: Framing | None = None,
    limit: int | None = None,
) -> np.ndarray:
    """Read unlabelled images from an image file, a folder of them, or an .npz.

    Args:
        path: What to read. An .npz gives the images of all of its splits.
        max_side, framing: As for `load`.
        limit: Read only a seeded choice of this many images.

    Returns:
        Shape (N, H, W, C), as in `Split.images`. Image files give C = 1 if every pixel is grey.
    """
    sizing = _sizing(max_side, framing)
    _check_positive(limit=limit)
    path = _existing(path)
    if path.suffix.lower() == ".npz":
        return resized(read_npz_images(path, max_side, limit), framing)
    return read_pictures(path, sizing, limit)


def _sizing(max_side: int | None, framing: Framing | None) -> Sizing:
    _check_positive(max_side=max_side)
    if max_side is not None and framing is not None:
        raise ValueError("Give either max_side or framing, not both.")
    return framing or max_side


def _check_positive(**values: int | None) -> None:
    for name, value in values.items():
        if value is not None and operator.index(value) < 1:
            raise ValueError(f"{name} must be at least 1; got {value}.")


def _existing(path: str | Path) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path.absolute()} does not exist.")
    return path
