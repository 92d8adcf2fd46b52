"""The user's own NumPy archives."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from jaxtilt.data.arrays import alike, as_batch, as_images
from jaxtilt.data.dataset import Split, sample_rows
from jaxtilt.data.errors import reading
from jaxtilt.data.labelling import as_labels, assemble
from jaxtilt.data.own.listing import Listing
from jaxtilt.data.resizing import shrunk
from jaxtilt.data.split_names import TESTING, TRAINING, pick

_IMAGES = "x|images?|imgs?|data|inputs?|features|arr_0"
_LABELS = "y|labels?|targets?|arr_1"
_ROLES = (_IMAGES, _LABELS)
_TRAIN = "|".join([*TRAINING, ""])  # Arrays with no split in their names count as training.
_CLASSES = ("class_names", "classes", "label_names", "target_names")


def list_npz(file: Path) -> Listing:
    """Read labelled images: a training split, a test split, or both."""
    with _opened(file) as arrays:
        if "arr_2" in arrays:
            raise ValueError(
                "its arrays have no names; save them as x_train, y_train, x_test and y_test"
            )

        def split(word: str) -> Split:
            images, labels = (_array(arrays, _required(arrays, role, word)) for role in _ROLES)
            return Split(as_images(images), as_labels(labels))

        labelled = [word for word in TESTING if _matches(arrays, _LABELS, word)]
        tests = labelled or [word for word in TESTING if _matches(arrays, _IMAGES, word)]
        test_only = bool(tests) and not _matches(arrays, _IMAGES, _TRAIN)
        train = None if test_only else split(_TRAIN)
        test = split(tests[0]) if tests else None
        labels = _array(arrays, _required(arrays, _LABELS, tests[0] if test_only else _TRAIN))
        return assemble(file.stem, train, test, _classes(arrays, labels))


def read_npz_images(file: Path, max_side: int | None, limit: int | None) -> np.ndarray:
    """Read unlabelled images: an archive's only array, or the images of all of its splits."""
    with _opened(file) as arrays:
        words = [word for word in (_TRAIN, *TESTING) if _matches(arrays, _IMAGES, word)]
        if len(arrays) == 1:
            keys = list(arrays)
        else:
            keys = [_required(arrays, _IMAGES, word) for word in words or [_TRAIN]]
        parts = alike([as_images(as_batch(_array(arrays, key))) for key in keys])
    images = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return shrunk(images if limit is None else images[sample_rows(len(images), limit)], max_side)


@contextmanager
def _opened(file: Path) -> Iterator[NpzFile]:
    with reading(file), file.open("rb") as stream:
        try:
            arrays = NpzFile(stream, allow_pickle=False)
        except BadZipFile as error:
            raise ValueError("it is truncated, or not an archive written by numpy.savez") from error
        with arrays:
            yield arrays


def _matches(arrays: Mapping[str, np.ndarray], role: str, split: str) -> list[str]:
    """The keys like x_train, train_images or trainX, given patterns for the two words."""
    pattern = f"({role})[-_ ]?({split})|({split})[-_ ]?({role})"
    return [key for key in arrays if re.fullmatch(pattern, key, re.IGNORECASE)]


def _required(arrays: Mapping[str, np.ndarray], role: str, split: str) -> str:
    keys = _matches(arrays, role, split)
    what = "images" if role == _IMAGES else "labels"
    if split in TESTING:
        what = f"{split} {what}"
    if len(keys) > 1:
        raise ValueError(f"{' and '.join(keys)} could each be the {what}; keep one")
    if not keys:
        raise ValueError(
            f"none of its arrays ({', '.join(arrays)}) is named like the {what}; use images and "
            "labels, or x_train, y_train, x_test and y_test"
        )
    return keys[0]


def _array(arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    try:
        return arrays[key]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{key} holds Python objects, and unpickling them is unsafe; save names with "
            ".astype(str), and images of one size with numpy.stack"
        ) from error


def _classes(arrays: Mapping[str, np.ndarray], labels: np.ndarray) -> list[str] | None:
    if key := pick(arrays, _CLASSES):
        names = [str(name) for name in as_labels(_array(arrays, key))]
        if len(set(names)) < len(names):
            raise ValueError(f"{key} must name each class once")
        return names
    one_hot = labels.ndim == 2 and 1 not in labels.shape
    return [str(column) for column in range(labels.shape[1])] if one_hot else None
