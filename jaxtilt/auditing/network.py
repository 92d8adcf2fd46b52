"""Auditing and repairing a whole model: which of its layers to read, and in which bases."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxtilt.auditing.findings import Audit
from jaxtilt.auditing.gradients import MOST_DIMENSIONS
from jaxtilt.auditing.plots import as_result
from jaxtilt.auditing.weights import audit, repair
from jaxtilt.classifiers.activations import layer_inputs, receives_pixels
from jaxtilt.classifiers.adapters import Classifier, as_model
from jaxtilt.classifiers.layers import UnsupportedLayerError, weight_layers, with_layers
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.snapshots import class_count
from jaxtilt.core.images import checked
from jaxtilt.core.shapes import ImagesLike
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.fitting import fit_pca

if TYPE_CHECKING:
    import pandas as pd

# A model with more dense layers, such as a transformer, has them read only on request.
MOST_DENSE_LAYERS = 8
# A hidden layer's basis is fitted to what it receives from at most this many images.
MOST_LAYER_IMAGES = 10_000


@dataclass(frozen=True, eq=False)
class NetworkAudit:
    """The audit of a model's layers. Made by `audit_network`.

    Attributes:
        model: the model that was read.
        layers: each layer's `Audit`, from the input on.
        bases: the basis of each layer's input.
        left_out: the cause for each layer that would usually be read, but cannot be.
    """

    model: Model
    layers: Mapping[str, Audit]
    bases: Mapping[str, Basis]
    left_out: Mapping[str, str]

    @property
    def suspicious_layers(self) -> list[str]:
        """The layers with the verdict "suspicious"."""
        return [name for name, found in self.layers.items() if found.verdict == "suspicious"]

    def of(self, model: Model) -> "NetworkAudit":
        """The audit of the same network with other weights, in the same bases."""
        layers = {
            name: audit(_as_felt(model, name).variables, name, basis)
            for name, basis in self.bases.items()
        }
        return dataclasses.replace(self, model=model, layers=layers)

    def repaired(self) -> Model:
        """The model with every suspicious layer repaired."""
        model = self.model
        for name in self.suspicious_layers:
            variables = repair(_as_felt(model, name).variables, name, self.bases[name])
            model = dataclasses.replace(model, variables=variables)
        return model

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each layer, with its `name`, `verdict` and `score`."""
        return as_result(self.layers).to_pandas()

    def _repr_html_(self) -> str:
        from jaxtilt.report.output.notebook import html

        unread = (f"{name} was not read: {cause}." for name, cause in self.left_out.items())
        return html(as_result(self.layers, " ".join(unread)))


def audit_network(
    model: Classifier,
    images: ImagesLike,
    *,
    layers: Sequence[str] | None = None,
    basis: Basis | None = None,
) -> NetworkAudit:
    """`audit` a model's layers, each in the basis of what it receives from `images`.

    This reads weights. `audit_model` reads gradients, and so also covers the other layers.

    >>> import jax
    >>> from jaxtilt.models import MLP
    >>> module, images = MLP(hidden=(16,)), np.random.default_rng(0).random((200, 4, 4, 1))
    >>> found = audit_network(Model(module, module.init(jax.random.key(0), images)), images)
    >>> list(found.layers), found.suspicious_layers
    (['Dense_0', 'Dense_1'], [])

    Args:
        model: a `Model`, or an NNX, PyTorch or Keras model.
        images: like those that the model was made for; a few thousand if possible.
        layers: the layers to read. By default those that take the image, and all dense layers
            unless there are more than eight.
        basis: `fit_pca` of the images, if it is at hand, for a layer that receives them unchanged.
    """
    images = checked(images)
    whole = as_model(model, images.shape[1:])
    if whole is None:
        raise TypeError("a plain function has no layers to read; audit_model takes any classifier")
    sample = images
    if len(images) > MOST_LAYER_IMAGES:
        sample = images[np.random.default_rng(0).permutation(len(images))[:MOST_LAYER_IMAGES]]

    bases, left_out = {}, {}
    for name in _usual_layers(whole, images.shape[1:]) if layers is None else layers:
        try:
            count = len(whole.layer(name).matrix)
            is_wide = layers is None and count > MOST_DIMENSIONS
            pixels = receives_pixels(whole, name, images)
            if pixels and basis is not None:
                bases[name] = basis
            elif pixels and images.ndim > 2:
                bases[name] = fit_pca(sample, separable=True if is_wide else None)
            elif is_wide:
                left_out[name] = f"it has {count:,} inputs, so it is read only on request"
            else:
                bases[name] = fit_pca(layer_inputs(whole, None, name, sample))
        except UnsupportedLayerError as error:
            if layers is not None:
                raise
            left_out[name] = error.cause
    return NetworkAudit(whole, {}, bases, left_out).of(whole)


def _as_felt(model: Model, name: str) -> Model:
    """The model without what this layer adds to all logits alike, if it is the network's head.

    That changes no answer, and training with a sigmoid for each class makes it very large.
    """
    layer = model.layer(name)
    if not model.image_shape or model.layers[1:][-1:] != (layer.name,):
        return model
    if layer.kernel.shape[1:] != (class_count(model.classifier, tuple(model.image_shape)),):
        return model
    centred = layer._replace(kernel=layer.kernel - layer.kernel.mean(1, keepdims=True))
    return dataclasses.replace(model, variables=with_layers(model.variables, centred))


def _usual_layers(model: Model, image_shape: Sequence[int]) -> list[str]:
    """The first layer, others that fit the image, and the dense ones unless there are many."""
    known = weight_layers(model.variables)
    shapes = {name: known[name].kernel.shape for name in model.layers}
    dense = [name for name, shape in shapes.items() if len(shape) == 2]
    first = list(shapes)[:1] + [name for name in dense if shapes[name][0] == math.prod(image_shape)]
    if (channels := image_shape[-1]) > 1:  # Any depthwise convolution would fit grey images.
        first += [name for name, shape in shapes.items() if shape[2:3] == (channels,)]
    return list(dict.fromkeys(first + dense if len(dense) <= MOST_DENSE_LAYERS else first))
