"""Which classifier an experiment studies: the user's own, a checkpoint, or one that it trains."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import hydra.utils
import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt.classifiers.adapters import Classifier, as_classifier, as_model
from jaxtilt.classifiers.files import load_model
from jaxtilt.classifiers.foreign import Foreign, import_model
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.modules import is_module
from jaxtilt.classifiers.normalisation import input_advice
from jaxtilt.classifiers.prediction import predict
from jaxtilt.classifiers.snapshots import class_count
from jaxtilt.data import Dataset, Framing, Split
from jaxtilt.data.dataset import listed
from jaxtilt.data.matching import match_classes
from jaxtilt.data.own.decoding import Picture
from jaxtilt.data.own.folder import pictures_at
from jaxtilt.experiments.common.architecture import Architecture, saved_module
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.framing import framing_for
from jaxtilt.experiments.common.label_check import check_labels
from jaxtilt.experiments.common.model_keys import classifier_key
from jaxtilt.experiments.common.settings import Settings, distinct
from jaxtilt.experiments.common.trained import trained_model
from jaxtilt.importers.hub.resnet import ResNet
from jaxtilt.importers.hub.vit import ViT
from jaxtilt.importers.onnx.module import ImportedNet
from jaxtilt.training import Recipe

_CHECKED_IMAGES = 1000  # How many of the model's answers are compared with the labels.
_CHECKING_PASSES = 32  # What a costly model is charged for each, as other normalisations are tried.
_FEWEST_CHECKED = 16
_WANTED_TESTED = 200  # If a lone split must be divided. One image is then half a point.
_logger = logging.getLogger(__name__)


class Subject(NamedTuple):
    """The classifier under study.

    Attributes:
        name: what a report calls it.
        model: its module and weights, unless it is a plain function.
        classes: the names of its outputs, if they are known.
    """

    classifier: Classifier
    name: str
    model: Model | None
    classes: tuple[str, ...] = ()

    def file_name(self, stem: str) -> str:
        """The name for a changed copy of the model. An imported one is written back as ONNX."""
        is_imported = self.model is not None and self.model.origin is not None
        return f"{stem}.onnx" if is_imported else f"{stem}.safetensors"


@dataclass(frozen=True, kw_only=True)
class SubjectSettings(Settings):
    """The base of a `Config` whose experiment works on any classifier.

    Attributes:
        checkpoint: an ONNX file, a model that jaxtilt saved, the `out` of a training run, or
            ``hf://NAME`` for a model on the Hub.
        classifier: `_target_`, the dotted name of a function, and that function's keywords. It
            returns a classifier, a `Model`, an NNX, PyTorch or Keras model, or a pair: a Linen
            module and its variables, or `function(weights, images)` and its weights.
        mean, std, bgr, image_shape, channels_first: how an ONNX, PyTorch or Keras model takes its
            images; see `jaxtilt.load_model`.
        class_names: the names of that model's outputs, in order, in place of any that it has.
        model, recipe: what to train, without `checkpoint` or `classifier`. A checkpoint of your
            own module needs the `model._target_` and the settings that it was trained with.
    """

    data: DataConfig
    model: Architecture
    recipe: Recipe
    checkpoint: str | None = None
    classifier: dict[str, Any] | None = None
    class_names: tuple[str, ...] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    image_shape: tuple[int, ...] | None = None
    channels_first: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.classifier is not None and self.checkpoint is not None:
            raise ValueError("Give either checkpoint or classifier._target_, not both.")
        if self.classifier is not None and "_target_" not in self.classifier:
            raise ValueError("Name the function that builds the classifier: classifier._target_.")
        if self._import_settings and not self.finished:
            raise ValueError(f"{listed(list(self._import_settings))}: only for an imported model.")
        if self.class_names is not None:
            distinct("class_names", self.class_names)
            if not self.finished:
                raise ValueError("class_names is for a checkpoint or a classifier._target_.")

    @property
    def finished(self) -> bool:
        """Whether the model is given, and not trained here."""
        return self.classifier is not None or self.checkpoint is not None

    @property
    def checked_images(self) -> int:
        """At most how many of the model's answers `dataset` compares with the labels."""
        return _CHECKED_IMAGES

    def dataset(self, *, with_training: bool = True) -> Dataset:
        """The data, with the model's own labels.

        A finished model is measured on the test split, or on every image if there is none, unless
        the experiment needs training images too.
        """
        if not self.finished:
            return self.data.load()
        listing, channels = self.data.listing(), self._channels
        divide = with_training or self.data.hold_out is not None
        part = listing.divided(_WANTED_TESTED) if divide else listing.for_testing()
        if self.data.classes is not None:
            kept = map(part.label, self.data.classes)
            part = part.relabel({label: label for label in kept}, part.classes)
        if not len(part.test.labels) or (divide and not len(part.train.labels)):
            raise ValueError(f"{part.name} has too few images of the classes that are wanted.")
        framing = self._framing(listing.pictures)
        dataset = _in_colour_splits(self.data.read(listing, part, framing), channels)
        subject = self._subject(dataset)
        outputs = _outputs(subject, dataset)
        match = match_classes(listing, subject.classes or outputs, self.data.classes)
        dataset = dataset.relabel(match.labels, match.names)
        effort = Effort.of(subject.classifier, dataset.test.images.shape[1:])
        checked = effort.images(
            self.checked_images, passes=_CHECKING_PASSES, fewest=_FEWEST_CHECKED
        )
        images, labels = dataset.limit(test=checked).test
        answers = predict(subject.classifier, images, jax.random.key(self.seed)).argmax(-1)
        check_labels(dataset.name, labels, answers, match)
        if advice := input_advice(subject.classifier, images, labels):
            _logger.warning(advice)
            self._advice.append(advice)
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
        subject = self._subject(dataset)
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
        folder = Path(path).expanduser()
        framing = self._framing(pictures_at(folder)) if folder.is_dir() else None
        return _in_colour(self.data.read_images(path, framing), self._channels)

    def fingerprint(self) -> str | None:
        """A hash of a finished model as it is loaded, from whatever files or code it came."""
        if not self.finished:
            return None
        given = self._given
        if isinstance(given, Model) and given.image_shape and all(given.image_shape):
            grey = np.full((1, *given.image_shape), 0.5, np.float32)
            return classifier_key(given, grey)
        copy = replace(self)  # So that the advice of `dataset` is not given twice.
        dataset = copy.dataset(with_training=False)
        return classifier_key(copy.subject(dataset).classifier, dataset.test.images)

    def advice(self) -> str:
        """For the end of a summary: what `dataset` found wrong with an imported model's input."""
        return "".join(f" {advice}" for advice in self._advice)

    def check_out_is_elsewhere(self) -> None:
        """For an experiment that writes a changed model: it must not replace the given one."""
        if self.checkpoint is not None:
            given, out = (Path(path).expanduser().resolve() for path in (self.checkpoint, self.out))
            if out in (given, given.parent if given.is_file() else given):
                raise ValueError(f"out={self.out} holds the given model; choose another folder.")

    @cached_property
    def _advice(self) -> list[str]:
        return []

    @property
    def _import_settings(self) -> dict[str, Any]:
        names = ("mean", "std", "image_shape", "channels_first")
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return given | ({"bgr": True} if self.bgr else {})

    @cached_property
    def _given(self) -> Classifier:
        """The finished model. One from PyTorch or Keras is imported once the data are known."""
        if self.classifier is None:
            path = str(self.checkpoint)
            return load_model(path, module=saved_module(self.model, path), **self._import_settings)
        built = _build(self.classifier)
        if self._import_settings and not isinstance(built, Foreign):
            raise ValueError(
                f"{listed(list(self._import_settings))}: only for an ONNX checkpoint, or a "
                "function that returns a PyTorch or Keras model."
            )
        return built

    @property
    def _channels(self) -> int | None:
        """How many channels the finished model's images have, if that is known."""
        given = self._given
        if isinstance(given, Model) and isinstance(given.module, ResNet | ViT):
            return len(given.module.mean)
        shape = given.image_shape if isinstance(given, Model) else self.image_shape
        return shape[-1] if shape else None

    def _framing(self, pictures: Sequence[Picture]) -> Framing | None:
        """How the finished model gets these pictures, unless `data.max_side` says."""
        if not pictures or self.data.max_side is not None:
            return None
        return framing_for(self._given, self.image_shape, pictures)

    def _subject(self, dataset: Dataset) -> Subject:
        given, shape = self._given, dataset.test.images.shape[1:]
        name = str(self.checkpoint if self.classifier is None else self.classifier["_target_"])
        if isinstance(given, Foreign):
            if self.channels_first is not None:
                raise ValueError("channels_first is only for an ONNX checkpoint.")
            given = import_model(given.net, shape, mean=self.mean, std=self.std, bgr=self.bgr)
        model = as_model(given, shape)
        if model is None:
            return Subject(given, name, None, self.class_names or ())
        takes_any_size = isinstance(model.module, ImportedNet) and model.module.any_size
        if takes_any_size or isinstance(model.module, ResNet):
            model = replace(model, image_shape=(*shape[:2], model.image_shape[2]))
        if tuple(model.image_shape) != shape:
            raise ValueError(
                f"{name} takes images of shape {model.image_shape}, but those of {dataset.name} "
                f"have shape {shape}; choose its data with data=."
            )
        return Subject(model.classifier, name, model, self.class_names or _class_names(model))


def layer_name(model: Model, given: str | float) -> str:
    """Settings read a name such as 0.10, from PyTorch's ``Sequential``, as a number."""
    if isinstance(given, str):
        return given
    numbered = [name for name in model.layers if re.fullmatch(r"\d+\.\d+", name)]
    matches = [name for name in numbered if float(name) == given]
    if len(matches) > 1:
        choices = " or ".join(name.replace(".", "/") for name in matches)
        raise ValueError(f"The layer {given} is ambiguous as a number; write {choices}.")
    return matches[0] if matches else str(given)


def _build(call: dict[str, Any]) -> Classifier:
    name = call["_target_"]
    # Hydra refuses to return a `Partial`, such as `bpda` makes, so it only prepares the call.
    prepared = hydra.utils.instantiate(call, _convert_="all", _partial_=True)
    try:
        built = prepared.func(*prepared.args, **prepared.keywords)
    except Exception as error:
        raise ValueError(f"{name} failed: {type(error).__name__}: {error}") from error
    if isinstance(built, Model):
        return built
    if callable(built) or not isinstance(built, tuple | list):
        return as_classifier(built)
    return as_classifier(*built) if is_module(built[0]) else as_classifier(Partial(*built))


def _class_names(model: Model) -> tuple[str, ...]:
    """Empty for an import whose classes only have their numbers."""
    if isinstance(model.module, ResNet | ViT):
        return tuple(model.classes or model.module.class_names)
    is_numbered = model.classes == tuple(map(str, range(len(model.classes))))
    return () if model.origin is not None and is_numbered else tuple(model.classes)


def _in_colour_splits(dataset: Dataset, channels: int | None) -> Dataset:
    train, test = (
        Split(_in_colour(images, channels), labels)
        for images, labels in (dataset.train, dataset.test)
    )
    return replace(dataset, train=train, test=test)


def _in_colour(images: np.ndarray, channels: int | None) -> np.ndarray:
    """Files whose pixels all happen to be grey are read with one channel."""
    return images.repeat(3, -1) if (images.shape[-1], channels) == (1, 3) else images


def _outputs(subject: Subject, dataset: Dataset) -> int:
    """The model's number of classes."""
    count = class_count(subject.classifier, dataset.test.images.shape[1:], jax.random.key(0))
    if subject.classes and len(subject.classes) != count:
        raise ValueError(
            f"{subject.name} has {count} classes, but {len(subject.classes)} class names."
        )
    return count
