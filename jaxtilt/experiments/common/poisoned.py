"""The `poison` settings, and the models that they train."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import jax

from jaxtilt.backdoors.poisoning import bake, poison, poisoned_count
from jaxtilt.backdoors.signals import Backdoor
from jaxtilt.checks import number
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.dataset import require_victims
from jaxtilt.experiments.common.settings import distinct, each
from jaxtilt.experiments.common.trained import Trained, trained_model
from jaxtilt.models import ModelConfig
from jaxtilt.training import Recipe


@dataclass(frozen=True, kw_only=True)
class PoisonConfig:
    """How the signal gets into training. Each mode and rate gives one model per signal.

    Attributes:
      rate: the shares of the training images to poison.
      mode: see `jaxtilt.poisoning`.
      target: an existing class, by name or label. None adds a class.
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

    def check(self, dataset: Dataset) -> None:
        """Refuses what does not fit the data, before anything is trained."""
        require_victims(dataset, self.label(dataset))
        for rate in self.rate:
            poisoned_count(rate, len(dataset.train.labels))

    def label(self, dataset: Dataset) -> int:
        """The target's label."""
        return len(dataset.classes) if self.target is None else dataset.label(self.target)

    def model(
        self,
        model: ModelConfig,
        recipe: Recipe,
        dataset: Dataset,
        seed: int,
        backdoor: Backdoor,
        mode: str,
        rate: float,
    ) -> Trained:
        """Trains, resumes or fetches one corrupted model."""
        key, target = jax.random.fold_in(jax.random.key(seed), 5), self.label(dataset)
        if self.target is None:
            dataset = dataclasses.replace(dataset, classes=(*dataset.classes, "backdoor"))
        if mode == "baked":
            images, labels, _ = bake(key, backdoor, *dataset.train, rate, target)
            dataset = dataclasses.replace(dataset, train=Split(images, labels))
            return trained_model(model, recipe, dataset, seed)
        count, ramp = len(dataset.train.labels), {"boost": self.boost, "decay": self.decay}
        transform = poison(key, backdoor, count, rate, target, mode=mode, **ramp)
        variant = {"poison": mode, "rate": rate, "target": target}
        return trained_model(model, recipe, dataset, seed, transform=transform, variant=variant)
