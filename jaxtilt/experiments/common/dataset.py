"""The `data` settings: which images an experiment trains and measures on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxtilt import data
from jaxtilt.checks import integer
from jaxtilt.data.loading import label_table, list_source
from jaxtilt.data.own.listing import Listing
from jaxtilt.experiments.common.journal import note_data

_LIMITS = ("hold_out", "max_train", "max_test", "max_side")
_MOST_PIXELS = 2**27  # Those of 2,674 pictures at 224×224, which take 400 MB.


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """A data set, and the part of it to use.

    Attributes:
      name: a public set, or `npz`, `folder` or `tfds` with `path`.
      dir: the data folder, in place of JAXTILT_DATA.
      path: the .npz file, the folder of images, or the name of the TFDS set.
      labels: a CSV file with the name and the class, by number or name, of each image in `path`.
      file_column, label_column: that table's columns, by heading or by number from 1, if they are
        ambiguous.
      extra: also train on SVHN's extra images.
      classes: keep only these classes, by name or label.
      hold_out: take this many images out of the training set and measure on them instead of the
        test set. Use it whenever you choose a setting, such as k, by its result.
      max_train, max_test: keep at most this many images, for quick runs.
      max_side: shrink larger images, in proportion, until their longer side has this many pixels.
        Pictures of several shapes each give their central square. Without it, a finished model
        gets a folder's pictures scaled and cropped to its own size.
    """

    name: str
    dir: str | None = None
    path: str | None = None
    labels: str | None = None
    file_column: str | int | None = None
    label_column: str | int | None = None
    extra: bool = False
    classes: tuple[int | str, ...] | None = None
    hold_out: int | None = None
    max_train: int | None = None
    max_test: int | None = None
    max_side: int | None = None

    def __post_init__(self) -> None:
        for key in _LIMITS:
            if getattr(self, key) is not None:
                integer(f"data.{key}", getattr(self, key), 1)

    def load(self) -> data.Dataset:
        """The data to train a model on and to measure it, with its classes numbered from 0."""
        listing = self.listing()
        dataset = listing.for_training()
        return self.read(listing, dataset if self.classes is None else dataset.select(self.classes))

    def listing(self) -> Listing:
        """The source, with no picture decoded yet."""
        return list_source(
            self.name,
            dir=self.dir,
            path=self.path,
            extra=self.extra,
            max_side=self.max_side,
            limit=self.max_train,
            table=label_table(self.labels, self.file_column, self.label_column),
        )

    def read(
        self, listing: Listing, part: data.Dataset, framing: data.Framing | None = None
    ) -> data.Dataset:
        """Holds images out of a part of `listing`, applies the limits, and reads what is left."""
        if self.hold_out is not None:
            part = part.hold_out(self.hold_out)
        most = self.max_train or (most_photographs(framing) if framing else None)
        part = part.limit(most, self.max_test)
        return note_data(listing.filled(part, framing or self.max_side))

    def read_images(self, path: str, framing: data.Framing | None = None) -> np.ndarray:
        """Unlabelled images in place of this data, within its limits."""
        limit = self.max_train + self.max_test if self.max_train and self.max_test else None
        if framing is not None:
            return data.read_images(path, framing=framing, limit=limit or most_photographs(framing))
        return data.read_images(path, max_side=self.max_side, limit=limit)

    @property
    def measured_on(self) -> str:
        """What a report calls the images in `load().test`."""
        return "test images" if self.hold_out is None else "held-out training images"

    def is_whole(self, name: str) -> bool:
        """Whether this is the named set with its published split, as a paper would use it."""
        return self.name == name and all(getattr(self, key) is None for key in _LIMITS)


class SharedData(DataConfig):
    """Data for several models, which are listed once, and read once for each way of asking."""

    def listing(self) -> Listing:
        return self._listing

    def read(self, listing: Listing, part: data.Dataset, *how: Any, **named: Any) -> data.Dataset:
        request = repr((len(part.train.labels), len(part.test.labels), how, named))
        if request not in self._answers:
            self._answers[request] = super().read(listing, part, *how, **named)
        return self._answers[request]

    @cached_property
    def _listing(self) -> Listing:
        return super().listing()

    @cached_property
    def _answers(self) -> dict[str, data.Dataset]:
        return {}


def most_photographs(framing: data.Framing) -> int:
    """How many pictures are read by default, to fit a basis for a finished model."""
    return max(_MOST_PIXELS // math.prod(framing.size), 1)


def require_victims(dataset: data.Dataset, target: int) -> None:
    """Refuses a test split that has no image which a backdoor could send to `target`."""
    if (dataset.test.labels == target).all():
        raise ValueError(
            f"Every test image is already in the target class, {dataset.classes[target]!r}; "
            "choose another target, or measure on more images, as with data.hold_out=100."
        )
