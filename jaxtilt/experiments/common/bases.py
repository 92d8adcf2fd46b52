"""PCA bases of the images and of hidden layers, fitted once and then taken from the cache."""

from jaxtilt.classifiers.activations import layer_inputs
from jaxtilt.classifiers.layers import dense_layer
from jaxtilt.classifiers.model import Model
from jaxtilt.core.budgets import LAYER_SAMPLE_VALUES
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.caching import cached
from jaxtilt.experiments.common.model_keys import evaluation_key
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.files import stored_basis
from jaxtilt.pca.fitting import fit_pca


def fitted_basis(dataset: Dataset) -> tuple[Basis, bool]:
    """The PCA basis of the training images, and whether it came from the cache."""
    settings = {"data": dataset.fingerprint}
    return cached("basis", stored_basis, lambda: fit_pca(dataset.train.images), settings)


def layer_basis(model: Model, layer: str, dataset: Dataset) -> tuple[Basis, bool]:
    """`fitted_basis` for what a dense layer receives from the training images."""
    width = len(dense_layer(model.variables, layer).kernel)

    def fit() -> Basis:
        sample = dataset.limit(train=max(LAYER_SAMPLE_VALUES // width, 2 * width)).train
        return fit_pca(layer_inputs(model.module, model.variables, layer, sample.images))

    settings = {"data": dataset.fingerprint, "model": evaluation_key(model), "layer": layer}
    return cached("basis", stored_basis, fit, settings, model.variables)
