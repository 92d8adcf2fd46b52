"""The input filter: a repair for any classifier, which leaves its weights alone."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool

from jaxtilt import store
from jaxtilt.classifiers.adapters import Classifier, preprocessed
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import Images, ImagesLike
from jaxtilt.pca import tiles
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.files import stored_basis
from jaxtilt.pca.matrices import Mask

# Filters are filled up to a power of two of components, at least this many, so that similar ones
# share their compiled programs.
NARROWEST = 64


def filtered(classifier: Classifier, basis: Basis, remove: Mask) -> Classifier:
    """The classifier behind `input_filter`. It is linear, so attacks see straight through it."""
    return preprocessed(classifier, input_filter(basis, remove))


def input_filter(basis: Basis, remove: Mask) -> Partial:
    """A function that sets some of each image's components to the data's mean.

    With the removed components as the columns of Q, it is ``x - Q Qᵀ(x - μ)``. Its output may leave
    [0, 1] a little: clipping would bring the removed components back.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([1.0, 0.001]))
    >>> input_filter(basis, low_variance(basis))(jnp.array([[0.25, 0.75]])).tolist()
    [[0.25, 0.5]]

    Args:
        basis: of the images, or of their `image_patches`, in which case each tile is filtered.
        remove: a mask over the components, such as ``audit_model(...).suspects`` or
            `low_variance`.
    """
    remove = np.asarray(remove)
    if remove.dtype != bool or remove.shape != basis.variances.shape:
        raise ValueError(f"remove must be {basis.size} booleans, one for each component")
    count = int(remove.sum())
    width = max(2 ** (count - 1).bit_length(), NARROWEST)
    indices = np.argsort(~remove, kind="stable")[:width]
    return Partial(_without, basis.select(indices), remove[indices])


def low_variance(basis: Basis, share: float = 0.005) -> Mask:
    """The mask of the last components, which hold this share of the variance between them."""
    return np.array(basis.tail(share))


def save_filter(path: str | Path, basis: Basis, remove: Mask) -> None:
    """Write an `input_filter`: the mean, and the removed components."""
    part, removed = input_filter(basis, remove).args
    store.save(path, "filter", {"mean": part.mean, "components": part.select(removed).components})


def load_filtered(path: str | Path, classifier: Classifier) -> Classifier:
    """The classifier behind the filter that `save_filter` or the `audit` experiment wrote."""
    arrays = store.load(path, "filter").arrays
    part = stored_basis(**arrays, variances=None)
    return preprocessed(classifier, Partial(_without, part, True))


def _without(part: Basis, removed: Bool[jax.Array, " d"] | bool, images: ImagesLike) -> Images:
    """The images less their deviation from the mean along the `removed` components of `part`."""
    images = as_float(images)
    coordinates = tiles.project(part, images)
    change = part.combine(coordinates * jnp.broadcast_to(removed, coordinates.shape))
    return images - tiles.join(change, images.shape[1:])
