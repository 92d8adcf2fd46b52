"""Which classifier an experiment studies: the user's own, a checkpoint, or one that it trains."""

import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import hydra.utils
import jax
from jax.tree_util import Partial

from jaxtilt.checkpoints import Model, load_model
from jaxtilt.classifier import Classifier, as_classifier, class_count
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.models import ModelConfig
from jaxtilt.training import Recipe


class Subject(NamedTuple):
    """The classifier under study.

    Attributes:
        name: what a report calls it.
        model: its module and weights, if it is a bundled model.
    """

    classifier: Classifier
    name: str
    model: Model | None


@dataclass(frozen=True, kw_only=True)
class SubjectSettings(Settings):
    """The base of a `Config` whose experiment works on any classifier.

    Attributes:
        checkpoint: a model file, or the `out` folder of a training run.
        classifier: `_target_`, the dotted name of a function, and that function's keywords. It
            returns a classifier, an NNX module, or a pair: a Linen module and its variables, or
            `function(weights, images)` and its weights. Hydra refuses a returned `Partial`.
        model, recipe: what to train, if neither of those is given.
    """

    data: DataConfig
    model: ModelConfig
    recipe: Recipe
    checkpoint: str | None = None
    classifier: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classifier is not None and self.checkpoint is not None:
            raise ValueError("Give either checkpoint or classifier._target_, not both.")
        if self.classifier is not None and "_target_" not in self.classifier:
            raise ValueError("Name the function that builds the classifier: classifier._target_.")

    def subject(self, dataset: Dataset, **training: Any) -> Subject:
        """Builds, loads or trains the classifier, and checks that it fits the data.

        `training` are keywords for `trained_model`.
        """
        if self.classifier is not None:
            subject = Subject(_build(self.classifier), self.classifier["_target_"], None)
        elif self.checkpoint is not None:
            model = load_model(self.checkpoint)
            _check_description(model, dataset, self.checkpoint)
            subject = Subject(model.classifier, self.checkpoint, model)
        else:
            trained = trained_model(self.model, self.recipe, dataset, self.seed, **training)
            return Subject(trained.classifier, f"the {self.model.name} model", trained)
        classes = class_count(subject.classifier, dataset.test.images.shape[1:], jax.random.key(0))
        if classes < len(dataset.classes):
            raise ValueError(
                f"{subject.name} has {classes} classes, but {dataset.name} has "
                f"{len(dataset.classes)}."
            )
        return subject


def _build(call: dict[str, Any]) -> Classifier:
    # `python` finds modules in the working directory, but an installed command does not.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    built = hydra.utils.instantiate(call, _convert_="all")
    if not isinstance(built, tuple):
        return as_classifier(built)
    return Partial(*built) if inspect.isfunction(built[0]) else as_classifier(*built)


def _check_description(model: Model, dataset: Dataset, path: str) -> None:
    shape = dataset.test.images.shape[1:]
    if tuple(model.image_shape) != shape:
        raise ValueError(
            f"{path} takes images of shape {tuple(model.image_shape)}, but those of "
            f"{dataset.name} have shape {shape}; choose its data with data=."
        )
    labels = {name: label for label, name in enumerate(model.classes)}
    for label, name in enumerate(dataset.classes):
        if labels.get(name, label) != label:
            raise ValueError(
                f"{path} gives class {name!r} the label {labels[name]}, but "
                f"{dataset.name} gives it {label}; set data.classes to the model's order."
            )
