"""The `signal` and `poison` settings: a backdoor's pattern, and how it gets into training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from jaxtilt import data
from jaxtilt.backdoors.poisoning import bake, poison, poisoned_count
from jaxtilt.backdoors.signals import Backdoor, make_backdoor
from jaxtilt.backdoors.triggers import Trigger
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Key
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.architecture import Architecture, Finished, module_for
from jaxtilt.experiments.common.caching import cached
from jaxtilt.experiments.common.dataset import require_victims
from jaxtilt.experiments.common.settings import distinct, each
from jaxtilt.experiments.common.trained import Trained, trained_model
from jaxtilt.pca.basis import Basis
from jaxtilt.training import Recipe

# An image, or None for the basis's last component.
Pattern = np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class SignalConfig:
    """One or more signals. Each is trained into models of its own.

    Attributes:
      source: `apples` are the paper's, from CIFAR-100's test set; `train` takes the first training
        images; `last_component` needs no pattern.
      path: your own image, folder of images or .npz, in place of `source`.
      count: how many patterns to take.
      share: the part of the data's variance in the components that carry the signal.
      epsilon: the signal's L2 length, in place of the paper's rule.
    """

    source: Literal["apples", "train", "last_component"] = "train"
    path: str | None = None
    count: int = 1
    share: float = 0.005
    epsilon: float | None = None

    def __post_init__(self) -> None:
        integer("signal.count", self.count, 1)
        number("signal.share", self.share, 0, 1, strict=True)
        if self.epsilon is not None:
            number("signal.epsilon", self.epsilon, 0, strict=True)

    def patterns(self, dataset: Dataset, folder: str | None) -> list[Pattern]:
        """`count` images, or None for the last component. `folder` is the data folder."""
        found: Sequence[Pattern] | np.ndarray = dataset.train.images
        if self.path is not None:
            found = data.read_images(self.path)
        elif self.source == "apples":
            cifar100 = data.load("cifar100", dir=folder)
            found = cifar100.test.images[cifar100.test.labels == cifar100.classes.index("apple")]
        elif self.source == "last_component":
            found = [None]
        if len(found) < self.count:
            origin = self.path or self.source
            raise ValueError(f"signal.count is {self.count}, but {origin} gives only {len(found)}.")
        return list(found[: self.count])

    def backdoor(self, pattern: Pattern, basis: Basis, dataset: Dataset) -> Backdoor:
        """The signal of one pattern. It is cached, so that a resumed run gets the same bits."""
        rule = {"share": self.share, "epsilon": self.epsilon}
        make = partial(
            make_backdoor,
            basis,
            pattern,
            dataset.train.images,
            share=self.share,
            epsilon=self.epsilon,
        )
        return cached("signal", Backdoor, make, {"data": dataset.fingerprint, **rule}, pattern)[0]


class Poisoning(NamedTuple):
    """One way to get one trigger into training. `key` picks the images; see `PoisonConfig`."""

    key: Key
    trigger: Backdoor | Trigger
    mode: str
    rate: float
    target: int
    boost: float
    decay: float

    def baked(self, split: Split) -> tuple[Split, np.ndarray]:
        """The split with the trigger written in, and the mask of the images that carry it."""
        images, labels, chosen = bake(self.key, self.trigger, *split, self.rate, self.target)
        return Split(images, labels), chosen

    def model(
        self,
        model: Architecture | Finished,
        recipe: Recipe,
        dataset: Dataset,
        seed: int,
        rows: np.ndarray | slice = slice(None),
    ) -> Trained:
        """Trains, resumes or fetches the corrupted model, on these `rows` of the poisoned set."""
        train, transform, variant = dataset.train, None, None
        if self.mode == "baked":
            train, _ = self.baked(train)
        else:
            ramp = {"boost": self.boost, "decay": self.decay}
            count = len(train.labels)
            whole = poison(
                self.key, self.trigger, count, self.rate, self.target, mode=self.mode, **ramp
            )
            transform = replace(whole, ranks=whole.ranks[rows])
            variant = {"poison": self.mode, "rate": self.rate, "target": self.target}
        dataset = replace(dataset, train=Split(train.images[rows], train.labels[rows]))
        return trained_model(model, recipe, dataset, seed, transform=transform, variant=variant)


@dataclass(frozen=True, kw_only=True)
class PoisonConfig:
    """How the signal gets into training. Each mode and rate gives one model per signal.

    Attributes:
      rate: the shares of the training images to poison.
      mode: see `jaxtilt.backdoors.poisoning`.
      target: an existing class, by name or label. None adds a class, or takes the first of a
        finished model.
      boost, decay: training starts at `boost` times ε, which falls to ε over the share `decay` of
        all steps. The `baked` mode uses neither.
    """

    rate: tuple[float, ...]
    mode: tuple[Literal["redrawn", "fixed", "baked"], ...] = ("redrawn",)
    target: int | str | None = None
    boost: float = 10.0
    decay: float = 0.25

    def __post_init__(self) -> None:
        each(number, "poison.rate", self.rate, 0, 1)
        number("poison.boost", self.boost, 1)
        number("poison.decay", self.decay, 0, 1)
        distinct("poison.mode", self.mode)

    def check(self, model: Architecture | Finished, dataset: Dataset) -> None:
        """Refuses what does not fit the data, before anything is trained."""
        try:
            module_for(model, self.with_target(dataset))
        except ValueError as error:
            if self.target is None:
                error.add_note("The backdoor adds a class, unless poison.target names one.")
            raise
        require_victims(dataset, self.label(dataset))
        for rate in self.rate:
            poisoned_count(rate, len(dataset.train.labels))

    def label(self, dataset: Dataset) -> int:
        """The target's label."""
        return len(dataset.classes) if self.target is None else dataset.label(self.target)

    def with_target(self, dataset: Dataset) -> Dataset:
        """The data with the added class, if the target is one."""
        if self.target is not None:
            return dataset
        return replace(dataset, classes=(*dataset.classes, "backdoor"))

    def poisoning(
        self, key: Key, trigger: Backdoor | Trigger, dataset: Dataset, mode: str, rate: float
    ) -> Poisoning:
        """One of the modes and one of the rates, for one trigger."""
        return Poisoning(
            key=key,
            trigger=trigger,
            mode=mode,
            rate=rate,
            target=self.label(dataset),
            boost=self.boost,
            decay=self.decay,
        )
