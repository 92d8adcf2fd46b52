"""What an audit can read of a classifier: the layers of a Flax model, and their inputs' bases."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtilt import auditing
from jaxtilt.auditing import Audit
from jaxtilt.auditing.gradients import MOST_DIMENSIONS
from jaxtilt.classifiers import layers
from jaxtilt.classifiers.activations import image_patches, layer_inputs
from jaxtilt.classifiers.adapters import as_classifier
from jaxtilt.classifiers.modules import is_nnx
from jaxtilt.core.images import as_float, flatten
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.subject import Subject
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.dense import fit_pca

# Beyond this many, or MOST_DIMENSIONS inputs, layers are read only on request.
MOST_DENSE_LAYERS = 8
MOST_LAYER_IMAGES = 10_000


@dataclass(frozen=True)
class Network:
    """A classifier and, if it is a Flax model, its weights and the bases of the layers to read.

    `weights` are Linen variables or an NNX module.
    """

    classifier: Any
    weights: Any
    bases: dict[str, Basis]

    @classmethod
    def of(
        cls, subject: Subject, dataset: Dataset, basis: Basis, names: tuple[str, ...] | None
    ) -> "Network":
        """Reads the layers `names`, or else the usual ones. `basis` is that of the images."""
        classifier: Any = subject.classifier
        if hasattr(classifier, "graph"):
            module = weights = classifier.module()
        elif hasattr(classifier, "module") and hasattr(classifier, "variables"):
            module, weights = classifier.module, classifier.variables
        elif names:
            raise ValueError(f"layers needs a Flax model, but {subject.name} gives a function.")
        else:
            return cls(classifier, None, {})
        images = dataset.limit(train=MOST_LAYER_IMAGES).train.images

        def inputs(name: str, batch: np.ndarray) -> np.ndarray:
            variables = None if module is weights else weights
            return layer_inputs(module, variables, name, batch, **dict(classifier.options))

        bases = {}
        for name in _usual_layers(weights, images.shape[1:]) if names is None else names:
            few, pixels = inputs(name, images[:8]), flatten(as_float(images[:8]))
            unchanged = few.shape == (len(pixels), len(basis.mean)) and np.array_equal(few, pixels)
            bases[name] = basis if unchanged else fit_pca(inputs(name, images))
        return cls(classifier, weights, bases)

    def holding(self, weights: Any) -> "Network":
        """The same network with other weights."""
        if is_nnx(weights):
            classifier = as_classifier(weights, **dict(self.classifier.options))
            return Network(classifier, weights, self.bases)
        return Network(self.classifier.replace(variables=weights), weights, self.bases)

    def audits(self) -> dict[str, Audit]:
        """The audit of each layer's weights."""
        return {
            name: auditing.audit(self.weights, name, basis) for name, basis in self.bases.items()
        }

    def repaired(self) -> "Network":
        """The network with every suspicious layer repaired."""
        weights = self.weights
        for name, audit in self.audits().items():
            if audit.verdict == "suspicious":
                weights = auditing.repair(weights, name, self.bases[name])
        return self.holding(weights)


def image_basis(dataset: Dataset) -> tuple[Basis, bool]:
    """`fitted_basis` of whole images or, if they are too large, of square tiles."""
    images = dataset.train.images
    size, side = images[0].size, 16 if min(images.shape[1:3]) >= 64 else 8
    if size <= MOST_DIMENSIONS or min(images.shape[1:3]) < 2 * side:
        return fitted_basis(dataset)
    patches = image_patches(images[:MOST_LAYER_IMAGES], side, side // 2, "VALID")
    return fit_pca(patches), False


def _usual_layers(weights: Any, shape: tuple[int, ...]) -> list[str]:
    """The layers that can take the image come first."""
    shapes = {name: layer.kernel.shape for name, layer in layers.weight_layers(weights).items()}
    dense = [name for name in shapes if len(shapes[name]) == 2]
    first = [name for name in shapes if len(shapes[name]) == 4 and shapes[name][2] == shape[-1]]
    first = [name for name in first if shape[-1] > 1 or len(first) == 1]  # Others are depthwise.
    first += [name for name in dense if shapes[name][0] == math.prod(shape)]
    names = dict.fromkeys(first + dense * (len(dense) <= MOST_DENSE_LAYERS))
    return [name for name in names if math.prod(shapes[name][:-1]) <= MOST_DIMENSIONS]
