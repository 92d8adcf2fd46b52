"""Labels as users save them, and the step from labelled images to a `Listing`."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from jaxtilt.data.arrays import alike
from jaxtilt.data.dataset import Dataset, Split, numbers
from jaxtilt.data.own.listing import Listing, emptied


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


def assemble(
    name: str, train: Split | None, test: Split | None, classes: Sequence[str] | None = None
) -> Listing:
    """Number the classes, and check that the splits agree.

    Args:
        name: The data set's name.
        train, test: The splits, with labels as `as_labels` returns them. One may be missing.
        classes: The names of labels 0, 1, ... By default, the distinct labels in order.
    """
    splits = [train or emptied(test), test or emptied(train)]  # type: ignore[arg-type]
    for images, labels in splits:
        if len(images) != len(labels):
            raise ValueError(f"it has {len(labels)} labels for {len(images)} images")
    names, indices = _number_classes([split.labels for split in splits], classes)
    train, test = map(Split, alike([split.images for split in splits]), indices)
    return Listing(Dataset(name, train, test, names), ordered=classes is not None)


def _number_classes(
    splits: Sequence[np.ndarray], classes: Sequence[str] | None
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    named = [labels.dtype.kind == "U" for labels in splits]
    if named[0] != named[-1]:
        raise ValueError("one split is labelled with names and the other with numbers")
    distinct, inverse = np.unique(np.concatenate(splits), return_inverse=True)
    found = distinct.tolist()
    if classes is None:
        order = sorted(found, key=int) if numbers(list(map(str, found))) else found
        classes = [str(label) for label in order]
    else:
        order = list(classes if named[0] else range(len(classes)))
    index = {label: position for position, label in enumerate(order)}
    if unknown := [label for label in found if label not in index]:
        raise ValueError(f"label {unknown[0]!r} is not one of its {len(classes)} named classes")
    labels = np.array([index[label] for label in found], np.int32)[inverse]
    return tuple(classes), np.split(labels, [len(splits[0])])


def _tidy(name: str | bytes) -> str:
    # A folder's name need not be valid UTF-8, but a report's text must.
    raw = name if isinstance(name, bytes) else name.encode(errors="surrogateescape")
    # macOS stores the accents in file names decomposed; typed ones are composed.
    return unicodedata.normalize("NFC", raw.decode(errors="backslashreplace")).strip()
