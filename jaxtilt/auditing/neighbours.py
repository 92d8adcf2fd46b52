"""A basis with less sampling noise, for data in which each value depends on a few others."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from jaxtilt.auditing.coverage import Coverage
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.dense import descending_eigh

# A regression has this many neighbours, or fewer if the sample lacks this many images for each.
MOST_NEIGHBOURS = 32
IMAGES_PER_NEIGHBOUR = 10
# The sample's own share in the new covariance, for what neighbours do not explain.
SAMPLE_SHARE = 0.2
# Added to each variance, as a share of it and of their mean, so that every regression is solvable.
RIDGE = 1e-5


def steadied(basis: Basis) -> Basis:
    """The basis of the covariance shrunk towards a Markov model, which has far fewer parameters.

    In that model each value is a regression on the few earlier ones that correlate with it most.
    In an image those are nearby pixels, so its shape need not be known.
    """
    spread = np.asarray(basis.columns()) * np.sqrt(np.asarray(basis.variances))
    sample = spread @ spread.T
    neighbours = min(Coverage.of(basis).seen // IMAGES_PER_NEIGHBOUR + 1, MOST_NEIGHBOURS)
    whitening = _whitening(sample, neighbours)
    factor = solve_triangular(whitening, np.eye(basis.size, dtype=np.float32), lower=True)
    covariance = SAMPLE_SHARE * sample + (1 - SAMPLE_SHARE) * (factor @ factor.T)
    variances, components = descending_eigh(jnp.asarray(covariance))
    return Basis(basis.mean, components, jnp.maximum(variances, 0))


def _whitening(covariance: Float[np.ndarray, "m m"], neighbours: int) -> Float[np.ndarray, "m m"]:
    """The lower triangular matrix whose rows give each regression's residual, at variance 1."""
    ridges = RIDGE * (covariance.diagonal() + covariance.diagonal().mean())
    deviations = np.sqrt(covariance.diagonal() + ridges)
    whitening = np.zeros_like(covariance)
    for index, row in enumerate(covariance):
        closeness = np.abs(row[:index]) / deviations[:index]
        group = np.append(np.argsort(closeness)[-neighbours:], index)
        within = covariance[np.ix_(group, group)].astype(float) + np.diag(ridges[group])
        precisions = np.linalg.inv(within)[-1]
        whitening[index, group] = precisions / np.sqrt(precisions[-1])
    return whitening
