"""The first step of every pretrained model."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp


def normalised(images: jax.Array, mean: Sequence[float], deviation: Sequence[float]) -> jax.Array:
    """Each channel standardised. Broadcasting would let a colour model take grey images."""
    if images.ndim != 4 or images.shape[-1] != len(mean):
        raise ValueError(
            f"the model takes images with {len(mean)} channels, (N, H, W, {len(mean)}), not "
            f"{images.shape}; images.repeat(3, -1) turns grey into RGB"
        )
    means, deviations = jnp.array([mean, deviation])[:, None, None, None]
    return (images - means) / deviations
