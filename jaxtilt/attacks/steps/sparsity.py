"""How much of a gradient a few values hold."""

import jax.numpy as jnp

from jaxtilt.attacks.steps import regions
from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import normalize

# ‖g‖₁ / (√n ‖g‖₂) is 0.8 for a Gaussian gradient. Tuned on MNIST and CIFAR-10 training images.
DENSE_ABOVE, SPARSE_BELOW = 0.45, 0.25


def sparsity_of(gradient: Image, region: regions.Region) -> Scalar:
    """0 for a gradient spread over the region, 1 for one held by a few values.

    That is the mark of a model that thresholds its pixels, as adversarial training makes one do.
    """
    density = jnp.abs(normalize(gradient)).sum() / regions.size(region, gradient) ** 0.5
    return jnp.clip((DENSE_ABOVE - density) / (DENSE_ABOVE - SPARSE_BELOW), 0, 1)
