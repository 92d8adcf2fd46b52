"""Fitting a basis of the kind that the data's size allows."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.core.images import checked, flatten
from jaxtilt.core.shapes import ImagesLike
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.dense import MAX_DIMENSION, fit_dense
from jaxtilt.pca.separable import fit_separable


def fit_pca(images: ImagesLike, *, separable: bool | None = None) -> Basis:
    """The PCA basis of a batch of images, or of any feature vectors of shape ``(N, m)``.

    A dense basis has the eigenvectors of the covariance ``Σ (x - μ)(x - μ)ᵀ / (N - 1)`` as its
    components, and the eigenvalues as its variances. Each component's largest entry is positive.
    Pixels that never change come last, one per component, with the first such pixel as the very
    last. N images vary in at most N - 1 directions. The other components have variance 0, and run
    from the one that further images would most likely use to the least likely.

    A separable basis has one PCA each for the colours, the rows and the columns. Its components are
    their outer products, ordered by the data's variance along each. It never holds an m×m matrix,
    and a few hundred images are enough. For both kinds, memory does not grow with N.

    >>> basis = fit_pca(jnp.array([[0.0, 0.0], [0.0, 0.5], [0.0, 1.0]]))
    >>> basis.variances.tolist(), basis.components[:, -1].tolist()
    ([0.25, 0.0], [1.0, 0.0])

    Args:
        images: uint8, or floats in [0, 1]. Feature vectors may have any values.
        separable: the kind. By default it is dense up to 16,384 values in an image.
    """
    images = images if isinstance(images, jax.Array) else np.asarray(images)
    features = images.ndim == 2 and jnp.issubdtype(images.dtype, jnp.floating)
    images = images if features else checked(images)
    if len(images) < 2:
        raise ValueError(f"PCA needs at least two images, got {len(images)}")
    size = math.prod(images.shape[1:])
    if separable or (separable is None and size > MAX_DIMENSION):
        return fit_separable(images)
    if size > MAX_DIMENSION:
        raise ValueError(
            f"a dense PCA handles at most {MAX_DIMENSION:,} dimensions, and these images have "
            f"{size:,}; leave out separable=False"
        )
    return fit_dense(flatten(images))
