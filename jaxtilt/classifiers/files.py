"""Opening a model's file: one that jaxtilt saved, or ONNX. A file never runs code."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax.errors import FlaxError

from jaxtilt import store
from jaxtilt.classifiers.foreign import model_of
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.outputs import as_logits
from jaxtilt.importers.hub import load_pretrained
from jaxtilt.importers.onnx.importing import import_onnx
from jaxtilt.importers.onnx.inputs import PerChannel
from jaxtilt.importers.onnx.reading import TORCH_SUFFIXES
from jaxtilt.store.files import ONNX, ForeignFileError

MODEL_FILE = "model.safetensors"
HUB_PREFIX = "hf://"
# Version 0.1 stored the repair of a user's own module as the second.
KINDS = ("model", "set of weights")


def load_model(
    path: str | Path,
    *,
    module: Any = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    bgr: bool = False,
    image_shape: Sequence[int] | None = None,
    channels_first: bool | None = None,
) -> Model:
    """The model in an ONNX file, in a file that `Model.save` wrote, or in a training run's folder.

    It takes channels-last images in [0, 1] and gives logits, whatever an ONNX file itself takes
    and gives. Such an import is checked against onnxruntime, if that is installed.

    Args:
        path: the file or folder. ``hf://NAME``, or a folder with a Hub model's files, gives the
            model of `load_pretrained`.
        module: the Linen or NNX module whose weights the file holds, unless it is a bundled one.
        mean, std: an ONNX file gets ``(images - mean) / std``. One number, or one for each of its
            channels. For one that takes pixels from 0 to 255, give ``std=1 / 255``.
        bgr: whether an ONNX file takes its channels as blue, green and red.
        image_shape: rows, columns and channels, where the file leaves them open.
        channels_first: whether an ONNX file takes an image channel by channel. Only a flat input
            of colour images does not show this: by default it does, unless TensorFlow wrote it.
    """
    preprocesses = bgr or any(setting is not None for setting in (mean, std, channels_first))
    if name := hub_name(path):
        if preprocesses or module is not None:
            raise ValueError(
                f"{path} brings its own module and normalisation; leave out mean, std, bgr, "
                "channels_first and module"
            )
        loaded = load_pretrained(name)
        shape = image_shape or (*loaded.framing.size, len(loaded.module.mean))
        return Model(*loaded, loaded.classes, shape)
    path = model_file(path)
    stored = None if path.suffix.lower() in (".onnx", *TORCH_SUFFIXES) else _stored(path)
    if stored is None:
        if module is not None:
            raise ValueError(f"{path} has its own graph; module is for a safetensors file")
        imported = import_onnx(
            path,
            mean=mean,
            std=std,
            bgr=bgr,
            image_shape=image_shape,
            channels_first=channels_first,
        )
        return model_of(imported)
    if preprocesses:
        raise ValueError(
            f"{path} takes images in [0, 1] as they are; mean, std, bgr and channels_first are "
            "for imported models"
        )
    try:
        model = Model.unpack(stored, module)
        model = dataclasses.replace(model, image_shape=image_shape or model.image_shape)
        if module is not None and model.image_shape:
            _check_runs(model)
    except (ValueError, TypeError, FlaxError) as error:
        with_module = "" if module is None else f" into {type(module).__name__}"
        raise ValueError(f"cannot load {path}{with_module}: {error}") from error
    return model


def load_classifier(path: str | Path, **settings: Any) -> Model:
    """`load_model`, with its `settings`, as a function from images to logits."""
    return load_model(path, **settings).classifier


def hub_name(path: str | Path) -> str | None:
    """What `load_pretrained` takes, if the path stands for a Hub model."""
    if str(path).startswith(HUB_PREFIX):
        return str(path).removeprefix(HUB_PREFIX)
    folder = Path(path).expanduser()
    if not all((folder / name).is_file() for name in ("config.json", MODEL_FILE)):
        return None
    # A training run's folder may have been given a config.json too.
    try:
        store.load(folder / MODEL_FILE, *KINDS)
    except ForeignFileError:
        return str(folder)
    return None


def model_file(path: str | Path) -> Path:
    """The file itself, or the model in the output folder of a training run."""
    path = Path(path).expanduser()
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            files = (file for file in path.iterdir() if file.suffix in (".safetensors", ".onnx"))
            others = ", ".join(sorted(file.name for file in files))
            advice = f"give one of its files: {others}" if others else "experiment=train saves one"
            raise FileNotFoundError(f"The folder {path} holds no {MODEL_FILE}; {advice}.")
        path /= MODEL_FILE
    if not path.exists():
        raise FileNotFoundError(f"There is no model at {path.absolute()}: it does not exist.")
    return path


def _stored(path: Path) -> store.Stored | None:
    """The content of one of our files, or None for an ONNX file under another name."""
    try:
        return store.load(path, *KINDS)
    except ForeignFileError as error:
        if str(error).endswith(ONNX):
            return None
        raise ValueError(
            f"{error}. A checkpoint is an ONNX file, or a model that jaxtilt saved. Load any other "
            "yourself and pass it on: to import_model, or from a function that classifier._target_ "
            "names."
        ) from None


def _check_runs(model: Model) -> None:
    image = jax.ShapeDtypeStruct((1, *model.image_shape), jnp.float32)
    count = jax.eval_shape(lambda x: as_logits(model(x), 1), image).shape[1]
    if model.classes and count != len(model.classes):
        raise ValueError(f"it has {len(model.classes)} classes, and the module gives {count}")
