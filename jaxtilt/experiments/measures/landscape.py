"""The loss that PGD reaches on a few images, as it goes on and over random restarts."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxtilt.checks import integer
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.core.shapes import Key
from jaxtilt.data import Split
from jaxtilt.defences import pgd_losses

_CURVE_RESTARTS = 4


class Losses(NamedTuple):
    """One model's losses.

    Attributes:
        paths: for each of `steps`, each image and a few restarts.
        finals: for each image and every restart.
    """

    steps: Int[np.ndarray, " steps"]
    paths: Float[np.ndarray, "steps images few_restarts"]
    finals: Float[np.ndarray, "images restarts"]


@dataclass(frozen=True, kw_only=True)
class Landscape:
    """The two figures of the loss: how many images, PGD steps and random restarts."""

    images: int
    steps: int
    restarts: int

    def __post_init__(self) -> None:
        integer("landscape.images", self.images, 1, 12)
        integer("landscape.steps", self.steps, 1)
        integer("landscape.restarts", self.restarts, 1)

    def measure(
        self, key: Key, classifier: Classifier, sample: Split, norm: str, epsilon: float
    ) -> Losses:
        """Runs PGD on every image of `sample`."""
        steps = np.unique(np.ceil(np.linspace(0, 1, 13)[1:] ** 1.5 * self.steps).astype(int))
        losses = partial(pgd_losses, key, classifier, *sample, epsilon=epsilon, norm=norm)
        paths = losses(steps=steps.tolist(), restarts=_CURVE_RESTARTS)
        return Losses(steps, paths, losses(steps=[self.steps], restarts=self.restarts)[0])
