"""Saving and loading models, bases and backdoor signals."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxtilt import store
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.models import ModelConfig
from jaxtilt.store.files import ForeignFileError

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class Model:
    """A bundled module with its weights, its class names and the shape of its images."""

    module: nn.Module
    variables: dict[str, Any]
    classes: Sequence[str]
    image_shape: Sequence[int]

    @property
    def classifier(self) -> Classifier:
        """The model in evaluation mode."""
        return as_classifier(self.module, self.variables)

    def save(self, path: str | Path, **notes: Any) -> None:
        """Write one file, from which `load_model` rebuilds all of this."""
        notes |= {
            "model": dataclasses.asdict(ModelConfig.of(self.module)),
            "classes": list(self.classes),
            "image_shape": list(self.image_shape),
        }
        store.save(path, "model", self.variables, notes)

    @classmethod
    def unpack(cls, stored: store.Stored, **more: Any) -> Self:
        """The model in a file that `save` wrote."""
        classes, shape = tuple(stored.notes["classes"]), tuple(stored.notes["image_shape"])
        module = ModelConfig(**stored.notes["model"]).build(len(classes))
        return cls(module, jax.tree.map(jnp.asarray, stored.arrays), classes, shape, **more)


def load_model(path: str | Path) -> Model:
    """The model in a file, or in the output folder of a training run."""
    path = Path(path).expanduser()
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            others = ", ".join(sorted(file.name for file in path.glob("*.safetensors")))
            advice = f"give one of its files: {others}" if others else "experiment=train saves one"
            raise FileNotFoundError(f"The folder {path} holds no {MODEL_FILE}; {advice}.")
        path /= MODEL_FILE
    if not path.exists():
        raise FileNotFoundError(f"There is no model at {path.absolute()}: it does not exist.")
    try:
        return Model.unpack(store.load(path, "model"))
    except ForeignFileError as error:
        raise ValueError(
            f"{error}. A checkpoint is a model that jaxtilt saved. For any other, write a function "
            "that builds it in JAX (classifier._target_), or use load_pretrained."
        ) from None


def load_classifier(path: str | Path) -> Classifier:
    """`load_model`, as a function from images to logits."""
    return load_model(path).classifier
