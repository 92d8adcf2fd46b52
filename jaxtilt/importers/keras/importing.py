"""From a Keras 3 model to a Linen module with its variables."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxtilt.importers.imported import Imported, check_agreement, check_images, preprocessed
from jaxtilt.importers.onnx.graph import Shape
from jaxtilt.importers.onnx.importing import convert
from jaxtilt.importers.onnx.inputs import PerChannel, Preprocessing, checked_shape, square_shape
from jaxtilt.importers.onnx.reading import File
from jaxtilt.importers.reuse import reused

if TYPE_CHECKING:
    import keras


def is_keras_model(model: object) -> bool:
    """Without importing Keras. On its PyTorch backend, a model is a ``torch.nn.Module`` too."""
    return isinstance(model, getattr(sys.modules.get("keras"), "Model", ()))


def import_keras(
    model: "keras.Model",
    image_shape: Sequence[int] | None = None,
    *,
    mean: PerChannel = None,
    std: PerChannel = None,
    bgr: bool = False,
) -> Imported:
    """A Keras model, checked against its own output.

    While it stays unchanged, a repeated call converts nothing.

    Args:
        model: a built model, on any backend. TensorFlow's needs the package ``tf2onnx``.
        image_shape: rows, columns and channels, if the model's input does not tell.
        mean, std: the model gets ``(images - mean) / std``. For one that takes pixels from 0 to
            255, as many Keras applications do, give ``std=1 / 255``.
        bgr: whether the channels are reversed before that.
    """
    try:
        return reused(_import, model, image_shape, Preprocessing(mean, std, bgr))
    except ValueError as error:
        raise ValueError(f"cannot import {model.name}: {error}") from error


def _import(
    model: "keras.Model", image_shape: Sequence[int] | None, before: Preprocessing
) -> Imported:
    import keras

    from jaxtilt.importers.keras.exporting import export

    if not model.built:
        raise ValueError("it has no weights yet; call it on some images first")
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) > 1:
        raise ValueError(f"a classifier has one input, its images, but this has {len(inputs)}")
    declared = tuple(inputs[0].shape[1:]) if inputs else (None,) * 3
    first = keras.config.image_data_format() == "channels_first"
    shape = _declared_shape(declared, first) if image_shape is None else checked_shape(image_shape)
    images = preprocessed(check_images(shape), before)
    images = images.transpose(0, 3, 1, 2) if first else images
    if len(declared) < 3:
        images = images.reshape(len(images), *(shape[:2] if len(declared) == 2 else [-1]))
    output = keras.tree.flatten(model(images, training=False))[0]
    expected = keras.ops.convert_to_numpy(keras.ops.cast(output, "float32"))
    proto, parameters = export(model, images[:1])
    imported, _ = convert(File(proto), before, shape, first, parameters)
    check_agreement(imported, expected, "Keras")
    return imported


def _declared_shape(declared: Sequence[int | None], channels_first: bool) -> Shape:
    sizes = [size or 0 for size in declared]
    shape = square_shape(sizes[0]) if len(sizes) == 1 else sizes
    if not shape or not all(shape):
        raise ValueError("its input does not tell the size of its images, so give image_shape")
    return checked_shape((*shape[1:], shape[0]) if channels_first and len(sizes) == 3 else shape)
