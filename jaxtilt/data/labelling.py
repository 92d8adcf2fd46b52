"""Labels as users save them, and the step from labelled images to a `Dataset`."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from jaxtilt.data.dataset import Dataset, Split, partition

_TEST_SHARE = 0.2


def as_labels(array: np.ndarray) -> np.ndarray:
    """Return a vector of integers or of names, from a vector, a column or one-hot rows."""
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    if array.ndim == 2 and array.dtype.kind in "biuf":
        if not (np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all()):
            raise ValueError(
                f"labels of shape {array.shape} are not one-hot; give each image one class"
            )
        return array.argmax(axis=1)
    if array.ndim != 1:
        raise ValueError(f"labels must have shape (N,), (N, 1) or one-hot; got {array.shape}")
    if array.dtype.kind in "SU":
        distinct, inverse = np.unique(array, return_inverse=True)
        names = [_tidy(name) for name in distinct]
        if "" in names:
            raise ValueError("a label is empty")
        return np.array(names, str)[inverse]
    if array.dtype.kind not in "biuf":
        raise ValueError(f"labels of type {array.dtype} are not supported; save integers or names")
    wrong = array[~np.isfinite(array) | (array != np.trunc(array))]
    if wrong.size:
        raise ValueError(f"labels must be whole numbers or names; found {wrong[0]}")
    return array.astype(np.int64)


def positions(labels: Sequence[np.ndarray]) -> list[Split]:
    """Splits for `assemble` with each image's position in place of its pixels, given the labels."""
    ends = np.cumsum([len(part) for part in labels])
    return list(map(Split, np.split(np.arange(ends[-1]), ends[:-1]), labels))


def assemble(name: str, splits: Sequence[Split], classes: Sequence[str] | None = None) -> Dataset:
    """Number the classes, check that the splits agree, and make a test split if there is none.

    Args:
        name: The data set's name.
        splits: The training split, and the test split if there is one, with labels as
            `as_labels` returns them.
        classes: The names of labels 0, 1, ... By default, the distinct labels in order.
    """
    for images, labels in splits:
        if len(images) != len(labels):
            raise ValueError(f"it has {len(labels)} labels for {len(images)} images")
    if len({split.images.shape[1:] for split in splits}) > 1:
        shapes = [split.images.shape[1:] for split in splits]
        raise ValueError(f"training images have shape {shapes[0]} and test images {shapes[1]}")
    if len({split.images.dtype for split in splits}) > 1:
        splits = [Split(_as_floats(images), labels) for images, labels in splits]
    names, indices = _number_classes([split.labels for split in splits], classes)
    numbered = [Split(split.images, labels) for split, labels in zip(splits, indices, strict=True)]
    present = np.unique(indices[0])
    if len(present) < 2:
        raise ValueError(
            f"training needs two or more classes, and it has only {names[present[0]]!r}"
        )
    if len(numbered) == 2:
        return Dataset(name, numbered[0], numbered[1], names)
    size = len(indices[0])
    if size == len(present):
        raise ValueError("it has one image per class, which leaves none to test on")
    count = min(max(1, round(_TEST_SHARE * size)), size - len(present))
    return Dataset(name, *partition(numbered[0], count), names)


def _number_classes(
    splits: Sequence[np.ndarray], classes: Sequence[str] | None
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    named = [labels.dtype.kind == "U" for labels in splits]
    if named[0] != named[-1]:
        raise ValueError("one split is labelled with names and the other with numbers")
    if named[0] and (unseen := np.setdiff1d(splits[-1], splits[0])).size:
        raise ValueError(f"the test class {str(unseen[0])!r} has no training images")
    distinct, inverse = np.unique(np.concatenate(splits), return_inverse=True)
    found = distinct.tolist()
    if classes is None:
        numeric = all(str(label).removeprefix("-").isdecimal() for label in found)
        order = sorted(found, key=int) if numeric else found
        classes = [str(label) for label in order]
    else:
        order = list(classes if named[0] else range(len(classes)))
    index = {label: position for position, label in enumerate(order)}
    if unknown := [label for label in found if label not in index]:
        raise ValueError(f"label {unknown[0]!r} is not one of its {len(classes)} named classes")
    labels = np.array([index[label] for label in found], np.int32)[inverse]
    return tuple(classes), np.split(labels, [len(splits[0])])[: len(splits)]


def _tidy(name: str | bytes) -> str:
    # A folder's name need not be valid UTF-8, but a report's text must.
    raw = name if isinstance(name, bytes) else name.encode(errors="surrogateescape")
    # macOS stores the accents in file names decomposed; typed ones are composed.
    return unicodedata.normalize("NFC", raw.decode(errors="backslashreplace")).strip()


def _as_floats(images: np.ndarray) -> np.ndarray:
    return images / np.float32(255) if images.dtype == np.uint8 else images
