"""How to train: the optimiser, its schedule and the augmentation, as plain values."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxtilt.checks import integer, number, one_of
from jaxtilt.core.shapes import PyTree


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training settings.

    Attributes:
        optimizer: ``sgd`` and ``nesterov`` use `momentum`; ``adam`` is AdamW.
        weight_decay: applies to kernels only. With SGD it adds λw to the gradient, so it is twice
            a Keras L2 penalty.
        schedule: how the learning rate falls. ``steps`` divides it by ten at each milestone.
        milestones: epochs, for the ``steps`` schedule.
        warmup: the share of all steps over which the learning rate rises from zero.
        temperature: divides the logits in the loss.
        flip, shift, rotation, cutout: augmentation; see `augment`.
    """

    epochs: int = 10
    batch_size: int = 128
    optimizer: Literal["adam", "sgd", "nesterov"] = "adam"
    learning_rate: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: Literal["cosine", "linear", "constant", "steps"] = "cosine"
    milestones: tuple[int, ...] = ()
    warmup: float = 0.0
    label_smoothing: float = 0.0
    temperature: float = 1.0
    flip: bool = False
    shift: int = 0
    rotation: float = 0.0
    cutout: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "milestones", tuple(self.milestones))
        one_of("recipe.optimizer", self.optimizer, ("adam", "sgd", "nesterov"))
        one_of("recipe.schedule", self.schedule, ("cosine", "linear", "constant", "steps"))
        for key, least in (("epochs", 1), ("batch_size", 1), ("shift", 0), ("cutout", 0)):
            integer(f"recipe.{key}", getattr(self, key), least)
        for key in ("learning_rate", "temperature"):
            number(f"recipe.{key}", getattr(self, key), 0, strict=True)
        for key in ("momentum", "warmup", "label_smoothing"):
            number(f"recipe.{key}", getattr(self, key), 0, 0.999)
        number("recipe.weight_decay", self.weight_decay, 0)
        number("recipe.rotation", self.rotation, 0, 180)
        if self.milestones and self.schedule != "steps":
            raise ValueError("recipe.milestones needs recipe.schedule=steps")

    def steps_per_epoch(self, examples: int) -> int:
        """An epoch shows every example once, so its last batch may be short."""
        return math.ceil(examples / self.batch_size)

    def rate(self, step: ArrayLike, examples: int) -> jax.Array:
        """The learning rate at a step, for a training set of this size.

        It is `learning_rate` times a linear warm-up and the `schedule`. The warm-up of w steps is
        ``(step + 1) / (w + 1)``, so that no step is lost. ``cosine`` and ``linear`` start after it.

        >>> recipe = Recipe(epochs=4, batch_size=10, learning_rate=1.0, schedule="linear")
        >>> float(recipe.rate(1, examples=10))
        0.75
        """
        per_epoch = self.steps_per_epoch(examples)
        warm = self.warmup * per_epoch * self.epochs
        warmup = optax.linear_schedule(1 / (warm + 1), 1.0, warm)
        return jnp.asarray(self.learning_rate * self._decay(per_epoch, warm)(step) * warmup(step))

    def _decay(self, per_epoch: int, warm: float) -> optax.Schedule:
        rest = per_epoch * self.epochs - warm
        if self.schedule == "cosine":
            cosine = optax.cosine_decay_schedule(1.0, rest)
            return optax.join_schedules([optax.constant_schedule(1.0), cosine], [warm])
        if self.schedule == "linear":
            return optax.linear_schedule(1.0, 0.0, rest, transition_begin=warm)
        cuts = {epoch * per_epoch: 0.1 ** self.milestones.count(epoch) for epoch in self.milestones}
        return optax.piecewise_constant_schedule(1.0, cuts)

    def build(self, examples: int) -> optax.GradientTransformation:
        """The Optax optimiser for a training set of this size."""
        rate = partial(self.rate, examples=examples)

        def kernels(params: PyTree) -> PyTree:
            return jax.tree.map(lambda weights: weights.ndim > 1, params)

        if self.optimizer == "adam":
            return optax.adamw(rate, weight_decay=self.weight_decay, mask=kernels)
        return optax.chain(
            optax.add_decayed_weights(self.weight_decay, kernels),
            optax.sgd(rate, self.momentum, nesterov=self.optimizer == "nesterov"),
        )
