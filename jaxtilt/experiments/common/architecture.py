"""The `model` settings: a bundled model by its name, or the user's own Linen module."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import hydra.utils
import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from jaxtilt import store
from jaxtilt.classifiers.adapters import as_classifier
from jaxtilt.classifiers.files import KINDS, model_file
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.snapshots import class_count
from jaxtilt.core.shapes import Key, PyTree
from jaxtilt.data import Dataset
from jaxtilt.models import ModelConfig
from jaxtilt.training import init_state
from jaxtilt.training.mode import require_linen

# What people call the field that takes the number of classes.
CLASS_FIELDS = (
    *("classes", "num_classes", "n_classes", "nb_classes", "class_count"),
    *("num_labels", "n_labels", "num_outputs", "n_outputs"),
)


@dataclass(frozen=True, kw_only=True)
class OwnModel:
    """A Linen module of the user's, from float images in [0, 1] to logits.

    Attributes:
        _target_: the dotted name of its class, or of a function that returns it.
        keywords: its other settings. One of `CLASS_FIELDS` that is not set gets the class count.
    """

    _target_: str
    keywords: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "name" in self.keywords:
            raise ValueError(
                f"A model has a name, if it is bundled, or a _target_ such as {self.name}, but not "
                "both. In an experiment file, add `- override /model: null` to the defaults."
            )
        self.build(2)

    @property
    def name(self) -> str:
        """What a report calls it."""
        return self._target_

    def build(self, classes: int | None) -> nn.Module:
        """The module, which is told the number of classes if it has a field for that."""
        call = {"_target_": self._target_, **self.keywords}
        prepared = hydra.utils.instantiate(call, _convert_="all", _partial_=True)
        keywords = {key: _hashable(value) for key, value in prepared.keywords.items()}
        counted = _class_field(prepared.func)
        if counted and classes:
            keywords.setdefault(counted, classes)
        try:
            module = prepared.func(*prepared.args, **keywords)
        except Exception as error:
            raise ValueError(f"{self.name} failed: {type(error).__name__}: {error}") from error
        if not isinstance(module, nn.Module):
            raise TypeError(
                f"only a Flax Linen module can be trained here, and {self.name} gives a "
                f"{type(module).__name__}. For a finished model, set classifier._target_."
            )
        return module


Architecture = ModelConfig | OwnModel


@dataclass(frozen=True)
class Finished:
    """A finished model, to be fine-tuned where an `Architecture` would be trained."""

    model: Model
    name: str = "fine-tuned"


def module_for(model: Architecture | Finished, dataset: Dataset) -> nn.Module:
    """The module, once it is known to take these images and to give a logit for each class."""
    if isinstance(model, Finished):
        require_linen(model.model.module)
        return model.model.module
    module, shape = model.build(len(dataset.classes)), dataset.train.images.shape[1:]
    if isinstance(model, ModelConfig):
        return module

    def scores(key: Key) -> jax.Array:
        return jnp.zeros(class_count(as_classifier(module, initial(key, module, shape)), shape))

    try:
        (count,) = jax.eval_shape(scores, jax.random.key(0)).shape
    except Exception as error:
        raise ValueError(
            f"{model.name} fails on the images of {dataset.name}, of shape {shape}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if count != len(dataset.classes):
        raise ValueError(
            f"{model.name} gives {count} logits, but there are {len(dataset.classes)} classes to "
            "learn. Size its last layer by a field `num_classes`, and leave that unset: each run "
            "fills it in."
        )
    return module


def saved_module(model: Architecture, checkpoint: str) -> nn.Module | None:
    """The user's module, sized for a checkpoint's classes. Any other checkpoint names its own."""
    if isinstance(model, ModelConfig):
        return None
    classes = store.load(model_file(checkpoint), *KINDS).notes.get("classes")
    return model.build(len(classes) if classes else None)


def initial(key: Key, module: nn.Module, image_shape: Sequence[int]) -> PyTree:
    """Fresh variables, whatever mode flags the module takes."""
    return init_state(key, module, optax.identity(), jnp.zeros((1, *image_shape))).variables


def _class_field(function: Callable[..., object]) -> str | None:
    parameters = inspect.signature(function).parameters
    return next((name for name in CLASS_FIELDS if name in parameters), None)


def _hashable(value: object) -> object:
    """Settings hold lists, where Linen's fields are best tuples."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
