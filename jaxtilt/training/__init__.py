"""Training: `train` for a whole run, `epochs` to follow one, `train_step` for your own loop."""

from jaxtilt.training.augmentation import augment
from jaxtilt.training.collapse import CollapseWarning
from jaxtilt.training.loop import Context, DivergedError, Transform, epochs, start, train
from jaxtilt.training.recipe import Recipe
from jaxtilt.training.step import Batch, TrainState, init_state, train_step
from jaxtilt.training.watching import OnEpoch, tensorboard

__all__ = [
    "Batch",
    "CollapseWarning",
    "Context",
    "DivergedError",
    "OnEpoch",
    "Recipe",
    "TrainState",
    "Transform",
    "augment",
    "epochs",
    "init_state",
    "start",
    "tensorboard",
    "train",
    "train_step",
]
