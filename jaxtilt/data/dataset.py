"""Labelled images in memory, and seeded subsets of them."""

import hashlib
import operator
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

_MOST_LISTED = 20


class Split(NamedTuple):
    """Images and their labels.

    Attributes:
        images: C-contiguous uint8, or float32 in [0, 1] for floats that 8 bits cannot hold.
        labels: int32 indices into the data set's classes.
    """

    images: Shaped[np.ndarray, "count rows columns channels"]
    labels: Int[np.ndarray, " count"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A training split, a test split and the names of their classes."""

    name: str
    train: Split
    test: Split
    classes: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the training split and the number of classes, for cache keys."""
        digest = hashlib.sha256(str(len(self.classes)).encode())
        for array in self.train:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    def select(self, classes: Sequence[int | str]) -> "Dataset":
        """Keep some classes, relabelled 0, 1, ... in the order given.

        Args:
            classes: Class names, or labels (positions in `classes`). Where every class is named
                by a number, a number means that name: 7 is the class "7" wherever it stands.
        """
        kept = [self.label(entry) for entry in classes]
        if len(kept) < 2 or len(set(kept)) < len(kept):
            raise ValueError(f"Select two or more classes, each once; got {list(classes)}.")
        names = tuple(self.classes[label] for label in kept)
        for label, name in zip(kept, names, strict=True):
            if len(self.train.labels) and label not in self.train.labels:
                raise ValueError(f"{self.name} has no training image of class {name!r}.")
        if not np.isin(self.test.labels, kept).any():
            raise ValueError(f"{self.name} has no test image of classes {', '.join(names)}.")
        return self.relabel({old: new for new, old in enumerate(kept)}, names)

    def relabel(self, labels: Mapping[int, int], classes: Sequence[str]) -> "Dataset":
        """Give each label its new number among `classes`, and drop the images of any other."""
        new_label = np.full(len(self.classes), -1, np.int32)
        new_label[list(labels)] = list(labels.values())

        def changed(split: Split) -> Split:
            split = Split(split.images, new_label[split.labels])
            kept = split.labels >= 0
            return split if kept.all() else _take(split, kept)

        return Dataset(self.name, changed(self.train), changed(self.test), tuple(classes))

    def hold_out(self, count: int) -> "Dataset":
        """Make `count` seeded training images the test split, to choose settings on."""
        available = len(self.train.labels)
        if not 0 < operator.index(count) < available:
            raise ValueError(
                f"Hold out 1 to {available - 1} of the training images of {self.name}; got {count}."
            )
        train, test = partition(self.train, count)
        return replace(self, train=train, test=test)

    def limit(self, train: int | None = None, test: int | None = None) -> "Dataset":
        """Keep at most so many seeded images of each split, for quick runs. None keeps all."""
        return replace(self, train=_at_most(self.train, train), test=_at_most(self.test, test))

    def label(self, entry: int | str) -> int:
        """The label of a class, given as for `select`."""
        if isinstance(entry, str):
            known: Sequence[int | str] = self.classes
        else:
            entry = operator.index(entry)
            known = numbers(self.classes) or range(len(self.classes))
        if entry not in known:
            raise ValueError(
                f"{self.name} has no class {entry!r}. Its {len(self.classes)} classes are "
                f"{listed(self.classes)}."
            )
        return known.index(entry)


def partition(split: Split, count: int) -> tuple[Split, Split]:
    """Return the rest of a split, and `count` seeded images in the classes' proportions.

    Both are shuffled, so that their first images are a fair sample even if the file was sorted
    by class. A class is only left out of the rest if the rest has fewer images than classes.
    """
    order = _stratified_order(split.labels)
    return _take(split, order[: len(order) - count]), _take(split, order[len(order) - count :])


def sample_rows(size: int, count: int | None) -> np.ndarray:
    """At most `count` seeded rows out of `size`, in their order. None keeps all."""
    return np.sort(_at_most(Split(np.arange(size), np.zeros(size, np.int32)), count).images)


def numbers(names: Sequence[str]) -> list[int] | None:
    """Class names as numbers, if all of them are."""
    numeric = all(name.removeprefix("-").isdecimal() for name in names)
    return [int(name) for name in names] if numeric else None


@lru_cache(maxsize=2**16)
def spelling(name: str) -> str:
    """The same for "Ankle boot." and "ankle_boot", and for "007" and "7"."""
    if number := numbers([name]):
        return str(number[0])
    return re.sub(r"[\s_/-]+", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


def listed(names: Sequence[str]) -> str:
    """The first few class names, for a message."""
    return ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")


def _at_most(split: Split, count: int | None) -> Split:
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"A limit on the number of images must be at least 1; got {count}.")
    if count is None or count >= len(split.labels):
        return split
    return _take(split, _stratified_order(split.labels)[:count])


def _stratified_order(labels: np.ndarray) -> np.ndarray:
    """A seeded order that starts with one image per class, then keeps the classes' proportions."""
    # NumPy guarantees RandomState's stream, so a split is the same in every version.
    random = np.random.RandomState(0)
    grouped = np.lexsort((random.rand(len(labels)), labels))
    sizes = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    progress = (rank + random.rand(len(labels))) / np.repeat(sizes, sizes)
    return grouped[np.lexsort((progress, rank > 0))]


def _take(split: Split, rows: np.ndarray) -> Split:
    return Split(split.images[rows], split.labels[rows])
