"""The settings of `audit`, and the values of those that were left open."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from jaxtilt.auditing.gradients import FEWEST_IMAGES
from jaxtilt.checks import integer, number
from jaxtilt.experiments.common.effort import PART, Effort
from jaxtilt.experiments.common.subject import SubjectSettings

FEWEST_ATTACKED, ATTACKED = 4, 100
# About how many passes an image takes to be audited, and to be attacked before and after a repair.
AUDIT_PASSES, ATTACK_PASSES = 30, 200
# About how many passes a search for a backdoor takes, and how many parts' work it is allowed.
SEARCH_PASSES, SEARCH_PARTS = 30_000, 6


@dataclass(frozen=True, kw_only=True)
class PlantConfig:
    """A tilt to put into the first layer that is read, to see what a finding looks like."""

    k: float | None = None
    d: int = 32

    def __post_init__(self) -> None:
        number("plant.k", self.k or 0)
        integer("plant.d", self.d)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """Settings of `audit`.

    Attributes:
      images: a folder or .npz of unlabelled images, in place of `data`.
      layers: the layers whose weights to read. By default, those that take the image, and all dense
        layers unless there are more than eight.
      repair: whether to repair a suspicious model, and save the result in `out`.
      backdoors: whether to search for a backdoor. By default it does, unless the model is so
        costly that this would take a CPU over about five minutes.
      sample: how many images the gradient audit uses: by default 128, or fewer if they are large or
        the model is costly.
      attack_images: how many images to attack, before and after a repair: by default 100, or fewer
        for a costly model. 0 attacks none.
    """

    images: str | None
    layers: tuple[str | float, ...] | None
    repair: bool
    backdoors: bool | None = None
    sample: int | None
    attack_images: int | None
    plant: PlantConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample is not None:
            integer("sample", self.sample, FEWEST_IMAGES)
        if self.attack_images is not None:
            integer("attack_images", self.attack_images, 0)
        if self.images is not None and self.checkpoint is None and self.classifier is None:
            raise ValueError("images= needs a model: give checkpoint or classifier._target_.")
        self.check_out_is_elsewhere()

    def for_effort(self, effort: Effort) -> Self:
        """These settings, with what was left open chosen for a model of this cost."""
        sample, attacked, backdoors = self.sample, self.attack_images, self.backdoors
        if sample is None and effort.costly:
            sample = effort.images(2 * FEWEST_IMAGES, passes=AUDIT_PASSES, fewest=FEWEST_IMAGES)
        if attacked is None:
            attacked = effort.images(ATTACKED, passes=ATTACK_PASSES, fewest=FEWEST_ATTACKED)
        if backdoors is None:
            backdoors = SEARCH_PASSES * effort.products <= SEARCH_PARTS * PART.here
        return dataclasses.replace(self, sample=sample, attack_images=attacked, backdoors=backdoors)
