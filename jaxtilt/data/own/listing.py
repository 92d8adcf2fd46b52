"""A data set as its source gives it. Subsets are taken from this before any picture is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxtilt.data.dataset import Dataset, Split, numbers, partition
from jaxtilt.data.framing import Sizing, resized
from jaxtilt.data.own.decoding import Picture
from jaxtilt.data.own.pictures import decode_all

_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Listing:
    """Labelled images, not yet divided, reduced or decoded.

    Attributes:
        given: The source's own splits. Images with no split count as training images, and a split
            that the source lacks is empty.
        ordered: Whether the source fixes the order of the classes. If not, they are sorted.
        public: Whether it is a public set, whose classes "0" to "9" are digits and not just labels.
        pictures: If there are any, `given` has positions in them in place of pixels.
    """

    given: Dataset
    ordered: bool
    public: bool = False
    pictures: Sequence[Picture] = ()

    def for_training(self) -> Dataset:
        """Both splits, after checking that a model could learn every class."""
        dataset = self.divided()
        name, classes = dataset.name, dataset.classes
        present = np.unique(dataset.train.labels)
        unseen = np.setdiff1d(dataset.test.labels, present)
        if self.one_per_class:
            raise ValueError(f"{name} has one image per class, too few to train and test on.")
        if unseen.size and not self.ordered and numbers(classes) is None:
            raise ValueError(f"{name}'s test class {classes[unseen[0]]!r} has no training images.")
        if len(present) < 2:
            raise ValueError(
                f"Training needs two or more classes, and {name} has only {classes[present[0]]!r}."
            )
        return dataset

    def for_testing(self) -> Dataset:
        """The test split, or else every image, with no training split."""
        test = self.given.test if len(self.given.test.labels) else self.given.train
        return replace(self.given, train=emptied(test), test=test)

    def divided(self, fewest: int = 0) -> Dataset:
        """The source's two splits. If it has only one, a fifth of that is the test split.

        That is raised to `fewest` images, or as near as leaves half of them for training. Short of
        that, every class keeps a training image.
        """
        if self._has_both:
            return self.given
        whole = self.for_testing().test
        labels = whole.labels
        spare = len(labels) - len(np.unique(labels))
        count = min(max(1, round(_TEST_SHARE * len(labels))), spare or len(labels))
        train, test = partition(whole, max(count, min(fewest, len(labels) // 2)))
        return replace(self.given, train=train, test=test)

    @property
    def one_per_class(self) -> bool:
        """Whether it has a single split, in which no class has a second image."""
        return not self._has_both and np.bincount(self.for_testing().test.labels).max() == 1

    def filled(self, part: Dataset, sizing: Sizing = None) -> Dataset:
        """A part of `given` with its pixels, brought to `sizing`."""
        if self.pictures:
            order = np.concatenate([part.train.images, part.test.images])
            images = decode_all([self.pictures[position] for position in order], sizing)
            train, test = np.split(images, [len(part.train.labels)])
        else:
            train, test = resized(part.train.images, sizing), resized(part.test.images, sizing)
        return replace(
            part, train=Split(train, part.train.labels), test=Split(test, part.test.labels)
        )

    @property
    def _has_both(self) -> bool:
        return bool(len(self.given.train.labels) and len(self.given.test.labels))


def emptied(split: Split) -> Split:
    """A split of the same shapes and types, with no images."""
    return Split(split.images[:0].copy(), split.labels[:0].copy())
