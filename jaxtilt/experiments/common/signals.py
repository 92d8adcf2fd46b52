"""The `signal` settings: where the patterns of backdoor signals come from."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from jaxtilt import data
from jaxtilt.backdoors.signals import Backdoor, make_backdoor
from jaxtilt.checks import integer, number
from jaxtilt.experiments.common.caching import cached
from jaxtilt.pca.basis import Basis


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

    def patterns(self, dataset: data.Dataset, folder: str | None) -> list[Any]:
        """`count` images, or None for the last component. `folder` is the data folder."""
        found: Any = [None] if self.source == "last_component" else dataset.train.images
        if self.path is not None:
            found = data.read_images(self.path)
        elif self.source == "apples":
            cifar100 = data.load("cifar100", dir=folder)
            found = cifar100.test.images[cifar100.test.labels == cifar100.classes.index("apple")]
        if len(found) < self.count:
            origin = self.path or self.source
            raise ValueError(f"signal.count is {self.count}, but {origin} gives only {len(found)}.")
        return list(found[: self.count])

    def backdoor(self, pattern: Any, basis: Basis, dataset: data.Dataset) -> Backdoor:
        """The signal of one pattern. It is cached, so that a resumed run gets the same bits."""
        rule: dict[str, Any] = {"share": self.share, "epsilon": self.epsilon}
        make = partial(make_backdoor, basis, pattern, dataset.train.images, **rule)
        return cached("signal", Backdoor, make, {"data": dataset.fingerprint, **rule}, pattern)[0]
