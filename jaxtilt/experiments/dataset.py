"""The `data` settings: which images an experiment trains and measures on."""

from dataclasses import dataclass

from jaxtilt import data
from jaxtilt.experiments.settings import require_range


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
    """

    name: str
    dir: str | None = None
    path: str | None = None
    extra: bool = False
    classes: tuple[int | str, ...] | None = None
    hold_out: int | None = None
    max_train: int | None = None
    max_test: int | None = None

    def __post_init__(self) -> None:
        for key in ("hold_out", "max_train", "max_test"):
            if getattr(self, key) is not None:
                require_range(f"data.{key}", getattr(self, key), 1)

    def load(self) -> data.Dataset:
        """Reads the set, then selects classes, holds images out and applies the limits."""
        dataset = data.load(self.name, dir=self.dir, path=self.path, extra=self.extra)
        if self.classes is not None:
            dataset = dataset.select(self.classes)
        if self.hold_out is not None:
            dataset = dataset.hold_out(self.hold_out)
        return dataset.limit(self.max_train, self.max_test)

    @property
    def measured_on(self) -> str:
        """What a report calls the images in `load().test`."""
        return "test images" if self.hold_out is None else "held-out training images"

    def is_whole(self, name: str) -> bool:
        """Whether this is the named set with its published split, as a paper would use it."""
        return self.name == name and {self.hold_out, self.max_train, self.max_test} == {None}
