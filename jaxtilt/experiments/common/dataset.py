"""The `data` settings: which images an experiment trains and measures on."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from jaxtilt import data
from jaxtilt.checks import integer

_LIMITS = ("hold_out", "max_train", "max_test", "max_side")


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """A data set, and the part of it to use.

    Attributes:
      name: a public set, or `npz`, `folder` or `tfds` with `path`.
      dir: the data folder, in place of JAXTILT_DATA.
      path: the .npz file, the folder of images, or the name of the TFDS set.
      extra: also train on SVHN's extra images.
      classes: keep only these classes, by name or label.
      hold_out: take this many images out of the training set and measure on them instead of the
        test set. Use it whenever you choose a setting, such as k, by its result.
      max_train, max_test: keep at most this many images, for quick runs.
      max_side: shrink larger images, in proportion, until their longer side has this many pixels.
    """

    name: str
    dir: str | None = None
    path: str | None = None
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
        """Reads the set, then selects classes, holds images out and applies the limits."""
        dataset = data.load(self.name, dir=self.dir, path=self.path, extra=self.extra)
        if self.classes is not None:
            dataset = dataset.select(self.classes)
        if self.hold_out is not None:
            dataset = dataset.hold_out(self.hold_out)
        dataset = dataset.limit(self.max_train, self.max_test)
        if self.max_side is None or self.max_side >= max(dataset.train.images.shape[1:3]):
            return dataset
        train, test = (_shrunk(split, self.max_side) for split in (dataset.train, dataset.test))
        return replace(dataset, train=train, test=test)

    @property
    def measured_on(self) -> str:
        """What a report calls the images in `load().test`."""
        return "test images" if self.hold_out is None else "held-out training images"

    def is_whole(self, name: str) -> bool:
        """Whether this is the named set with its published split, as a paper would use it."""
        return self.name == name and all(getattr(self, key) is None for key in _LIMITS)


def require_victims(dataset: data.Dataset, target: int) -> None:
    """Refuses a test split that has no image which a backdoor could send to `target`."""
    if (dataset.test.labels == target).all():
        raise ValueError(
            f"Every test image is already in the target class, {dataset.classes[target]!r}; "
            "choose another target, or measure on more images, as with data.hold_out=100."
        )


def _shrunk(split: data.Split, side: int) -> data.Split:
    count, *sides, channels = split.images.shape
    height, width = (max(round(length * side / max(sides)), 1) for length in sides)
    images = np.empty((count, height, width, channels), split.images.dtype)
    # Plane by plane, which suits any number of channels, and floats as well as bytes.
    for row, channel in np.ndindex(count, channels):
        plane = Image.fromarray(split.images[row, ..., channel])
        images[row, ..., channel] = plane.resize((width, height), Image.Resampling.BILINEAR)
    return data.Split(images, split.labels)
