"""PCA bases of the images and of hidden layers, fitted once and then taken from the cache."""

import jax

from jaxtilt.classifiers.activations import layer_inputs
from jaxtilt.classifiers.layers import dense_layer
from jaxtilt.classifiers.model import Model
from jaxtilt.core.budgets import LAYER_SAMPLE_VALUES
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.caching import cached
from jaxtilt.experiments.common.model_keys import evaluation_key
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.dense import MAX_DIMENSION, fit_pca


def fitted_basis(dataset: Dataset, alternative: str = "") -> tuple[Basis, bool]:
    """The PCA basis of the training images, and whether it came from the cache.

    `alternative` tells a user whose images are too large what else would work.
    """
    if (size := dataset.train.images[0].size) > MAX_DIMENSION:
        raise ValueError(
            f"The images of {dataset.name} have {size:,} values, and their PCA can take at most "
            f"{MAX_DIMENSION:,}. Shrink them, as with data.max_side=32. {alternative}".strip()
        )
    settings = {"data": dataset.fingerprint}
    basis, found = cached("basis", Basis, lambda: fit_pca(dataset.train.images), settings)
    return jax.device_put(basis), found


def layer_basis(model: Model, layer: str, dataset: Dataset) -> tuple[Basis, bool]:
    """`fitted_basis` for what a dense layer receives from the training images."""
    width = len(dense_layer(model.variables, layer).kernel)

    def fit() -> Basis:
        sample = dataset.limit(train=max(LAYER_SAMPLE_VALUES // width, 2 * width)).train
        return fit_pca(layer_inputs(model.module, model.variables, layer, sample.images))

    settings = {"data": dataset.fingerprint, "model": evaluation_key(model), "layer": layer}
    basis, found = cached("basis", Basis, fit, settings, model.variables)
    return jax.device_put(basis), found
