"""PyTorch and Keras models in memory, as a `Model` and as a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from jaxtilt.classifiers.model import Model
from jaxtilt.core.shapes import BatchLogits, ImagesLike
from jaxtilt.importers.imported import Imported
from jaxtilt.importers.keras.importing import import_keras, is_keras_model
from jaxtilt.importers.onnx.inputs import PerChannel
from jaxtilt.importers.pytorch.importing import import_torch, is_torch_module


def import_model(
    net: Any,
    image_shape: Sequence[int] | None = None,
    *,
    mean: PerChannel = None,
    std: PerChannel = None,
    bgr: bool = False,
) -> Model:
    """A PyTorch or Keras 3 model as a `Model`, which takes channels-last images in [0, 1].

    The result is checked against the model's own output, and holds a copy of its weights. `net`
    is left as it was, its mode too. A last softmax or sigmoid is taken off, to give logits.

    Args:
        net: a ``torch.nn.Module`` that takes channels-first or flat images, or a ``keras.Model``.
        image_shape: rows, columns and channels. A Keras model's input usually tells them.
        mean, std: `net` gets ``(images - mean) / std``. One number, or one for each of its
            channels. For one that takes pixels from 0 to 255, give ``std=1 / 255``.
        bgr: whether `net` takes its channels as blue, green and red.
    """
    if is_keras_model(net):
        return model_of(import_keras(net, image_shape, mean=mean, std=std, bgr=bgr))
    if not is_torch_module(net):
        raise TypeError(
            f"import_model takes a PyTorch or Keras model, not {type(net).__name__}. A file goes "
            "to load_model, and a Flax module with its variables to Model"
        )
    if image_shape is None:
        raise TypeError("a PyTorch module needs image_shape=(rows, columns, channels)")
    return model_of(import_torch(net, image_shape, mean=mean, std=std, bgr=bgr))


def model_of(imported: Imported) -> Model:
    """What an importer gave, with its classes named by their numbers."""
    classes = tuple(map(str, range(imported.class_count)))
    return Model(
        imported.module, imported.variables, classes, imported.image_shape, origin=imported.origin
    )


def is_foreign(net: object) -> bool:
    """Whether `import_model` takes this."""
    return is_keras_model(net) or is_torch_module(net)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Foreign:
    """A PyTorch or Keras model as a classifier. Each call sees the model as it then is."""

    net: Any

    def imported(self, image_shape: Sequence[int]) -> Model:
        """The model for images of this shape."""
        return import_model(self.net, image_shape)

    def __call__(self, images: ImagesLike) -> BatchLogits:
        return self.imported(images.shape[1:])(images)
