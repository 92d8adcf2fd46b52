"""The input filter: a repair for any classifier, which leaves its weights alone."""

from pathlib import Path

import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt import store
from jaxtilt.checks import number
from jaxtilt.classifiers.adapters import Classifier, preprocessed
from jaxtilt.core.images import Array, as_float
from jaxtilt.pca import tiles
from jaxtilt.pca.basis import Basis, matmul


def filtered(classifier: Classifier, basis: Basis, remove: Array) -> Classifier:
    """The classifier behind `input_filter`. It is linear, so attacks see straight through it."""
    return preprocessed(classifier, input_filter(basis, remove))


def input_filter(basis: Basis, remove: Array) -> Partial:
    """A function that sets some of each image's components to the data's mean.

    Its output may leave [0, 1] a little: clipping would bring the removed components back.

    Args:
        basis: of the images, or of their `image_patches`, in which case each tile is filtered.
        remove: a mask over the components, such as ``audit_model(...).suspects`` or
            `low_variance`.
    """
    remove = np.asarray(remove)
    if remove.dtype != bool or remove.shape != basis.variances.shape:
        raise ValueError(f"remove must be {len(basis.mean)} booleans, one for each component")
    # Columns of zeros fill up to a power of two, so that similar filters share their programs.
    count = int(remove.sum())
    width = min(1 << max(count - 1, 63).bit_length(), len(remove))
    columns = np.pad(np.asarray(basis.components)[:, remove], [(0, 0), (0, width - count)])
    return Partial(_without, basis.mean, jax.device_put(columns))


def low_variance(basis: Basis, share: float = 0.005) -> np.ndarray:
    """The mask of the last components, which hold this share of the variance between them."""
    tail = np.cumsum(np.asarray(basis.variances, np.float64)[::-1])[::-1]
    return tail <= number("share", share, 0, 1) * tail[0]


def save_filter(path: str | Path, basis: Basis, remove: Array) -> None:
    """Write an `input_filter`: the mean, and the removed components as columns, then zeros."""
    mean, components = input_filter(basis, remove).args
    store.save(path, "filter", {"mean": mean, "components": components})


def load_filtered(path: str | Path, classifier: Classifier) -> Classifier:
    """The classifier behind the filter that `save_filter` or the `audit` experiment wrote."""
    arrays = jax.device_put(store.load(path, "filter").arrays)
    return preprocessed(classifier, Partial(_without, arrays["mean"], arrays["components"]))


def _without(mean: jax.Array, components: jax.Array, images: Array) -> jax.Array:
    """The images less their deviation from `mean` along these orthonormal columns."""
    images = as_float(images)
    coordinates = matmul(tiles.split(images, len(mean)) - mean[None, None], components)
    return images - tiles.join(matmul(coordinates, components.T), images.shape[1:])
