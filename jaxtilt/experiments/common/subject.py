"""Which classifier an experiment studies: the user's own, a checkpoint, or one that it trains."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import hydra.utils
import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.modules import is_module
from jaxtilt.classifiers.prediction import predict
from jaxtilt.classifiers.snapshots import class_count
from jaxtilt.data import Dataset, Split
from jaxtilt.data.dataset import listed
from jaxtilt.data.matching import match_classes
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.label_check import check_labels
from jaxtilt.experiments.common.settings import Settings, distinct
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.importers.hub.resnet import ResNet
from jaxtilt.importers.hub.vit import ViT
from jaxtilt.models import ModelConfig
from jaxtilt.models.files import Model, load_model
from jaxtilt.training import Recipe

_CHECKED_IMAGES = 1000  # How many of the model's answers are compared with the labels.
_FEWEST_TESTED = 16  # If a lone split must be divided. An audit measures on no fewer.
_logger = logging.getLogger(__name__)


class Subject(NamedTuple):
    """The classifier under study.

    Attributes:
        name: what a report calls it.
        model: its module and weights, if it is a bundled model.
        classes: the names of its outputs, if they are known.
        channels: how many channels its images have, if that is known.
    """

    classifier: Classifier
    name: str
    model: Model | None
    classes: tuple[str, ...] = ()
    channels: int | None = None


@dataclass(frozen=True, kw_only=True)
class SubjectSettings(Settings):
    """The base of a `Config` whose experiment works on any classifier.

    Attributes:
        checkpoint: a model file, or the `out` folder of a training run.
        classifier: `_target_`, the dotted name of a function, and that function's keywords. It
            returns a classifier, an NNX module, or a pair: a Linen module and its variables, or
            `function(weights, images)` and its weights.
        class_names: the names of that model's outputs, in order, in place of any that it has.
        model, recipe: what to train, without `checkpoint` or `classifier`.
    """

    data: DataConfig
    model: ModelConfig
    recipe: Recipe
    checkpoint: str | None = None
    classifier: dict[str, Any] | None = None
    class_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classifier is not None and self.checkpoint is not None:
            raise ValueError("Give either checkpoint or classifier._target_, not both.")
        if self.classifier is not None and "_target_" not in self.classifier:
            raise ValueError("Name the function that builds the classifier: classifier._target_.")
        if self.class_names is not None:
            distinct("class_names", self.class_names)
            if not self.finished:
                raise ValueError("class_names is for a checkpoint or a classifier._target_.")

    @property
    def finished(self) -> bool:
        """Whether the model is given, and not trained here."""
        return self.classifier is not None or self.checkpoint is not None

    def dataset(self, *, with_training: bool = True) -> Dataset:
        """The data, with the model's own labels.

        A finished model is measured on the test split, or on every image if there is none, unless
        the experiment needs training images too.
        """
        if not self.finished:
            return self.data.load()
        listing, subject = self.data.listing(), self._given
        divide = with_training or self.data.hold_out is not None
        part = listing.divided(_FEWEST_TESTED) if divide else listing.for_testing()
        if self.data.classes is not None:
            kept = map(part.label, self.data.classes)
            part = part.relabel({label: label for label in kept}, part.classes)
        if not len(part.test.labels) or (divide and not len(part.train.labels)):
            raise ValueError(f"{part.name} has too few images of the classes that are wanted.")
        dataset = self._fitted(self.data.read(listing, part))
        outputs = _outputs(subject, dataset)
        match = match_classes(listing, subject.classes or outputs, self.data.classes)
        dataset = dataset.relabel(match.labels, match.names)
        images, labels = dataset.limit(test=_CHECKED_IMAGES).test
        answers = predict(subject.classifier, images, jax.random.key(self.seed)).argmax(-1)
        check_labels(dataset.name, labels, answers, match)
        if match.assumed:
            pairs = [f"{part.classes[old]} = {new}" for old, new in match.labels.items()]
            _logger.warning(f"The classes of {part.name} are taken as the model's {listed(pairs)}.")
        return dataset

    def subject(self, dataset: Dataset, **training: Any) -> Subject:
        """Builds, loads or trains the classifier, and checks that it fits the data.

        `training` are keywords for `trained_model`.
        """
        if not self.finished:
            trained = trained_model(self.model, self.recipe, dataset, self.seed, **training)
            return Subject(trained.classifier, f"the {self.model.name} model", trained)
        subject = self._given
        outputs = _outputs(subject, dataset)
        if outputs < len(dataset.classes):
            raise ValueError(
                f"{subject.name} has {outputs} classes, but {dataset.name} has "
                f"{len(dataset.classes)}."
            )
        for label, name in enumerate(dataset.classes if subject.classes else ()):
            if name in subject.classes and subject.classes[label] != name:
                raise ValueError(
                    f"{subject.name} gives class {name!r} another label than {dataset.name} does; "
                    "take the data from config.dataset()."
                )
        return subject

    def read_images(self, path: str) -> np.ndarray:
        """Unlabelled images for a finished model, within the limits in `data`."""
        return _in_colour(self.data.read_images(path), self._given.channels)

    def _fitted(self, dataset: Dataset) -> Dataset:
        train, test = (
            Split(_in_colour(images, self._given.channels), labels)
            for images, labels in (dataset.train, dataset.test)
        )
        return replace(dataset, train=train, test=test)

    @cached_property
    def _given(self) -> Subject:
        if self.classifier is not None:
            subject = _build(self.classifier)
        else:
            subject = _bundled(load_model(str(self.checkpoint)), str(self.checkpoint))
        return subject._replace(classes=self.class_names or subject.classes)


def _build(call: dict[str, Any]) -> Subject:
    name = call["_target_"]
    # Hydra refuses to return a `Partial`, such as `bpda` makes, so it only prepares the call.
    prepared = hydra.utils.instantiate(call, _convert_="all", _partial_=True)
    try:
        built = prepared.func(*prepared.args, **prepared.keywords)
    except Exception as error:
        raise ValueError(f"{name} failed: {type(error).__name__}: {error}") from error
    if isinstance(built, Model):
        return _bundled(built, name)
    if callable(built) or not isinstance(built, tuple | list):
        classifier = as_classifier(built)
    else:
        classifier = (
            as_classifier(*built) if is_module(built[0]) else as_classifier(Partial(*built))
        )
    module = getattr(classifier, "module", None)
    if isinstance(module, ResNet | ViT):
        return Subject(classifier, name, None, module.class_names, len(module.mean))
    return Subject(classifier, name, None)


def _bundled(model: Model, name: str) -> Subject:
    return Subject(model.classifier, name, model, tuple(model.classes), model.image_shape[-1])


def _in_colour(images: np.ndarray, channels: int | None) -> np.ndarray:
    """Files whose pixels all happen to be grey are read with one channel."""
    return images.repeat(3, -1) if (images.shape[-1], channels) == (1, 3) else images


def _outputs(subject: Subject, dataset: Dataset) -> int:
    """The model's number of classes, after checking that it takes these images."""
    shape = dataset.test.images.shape[1:]
    if subject.model is not None and tuple(subject.model.image_shape) != shape:
        raise ValueError(
            f"{subject.name} takes images of shape {tuple(subject.model.image_shape)}, but those "
            f"of {dataset.name} have shape {shape}; choose its data with data=."
        )
    count = class_count(subject.classifier, shape, jax.random.key(0))
    if subject.classes and len(subject.classes) != count:
        raise ValueError(
            f"{subject.name} has {count} classes, but {len(subject.classes)} class names."
        )
    return count
