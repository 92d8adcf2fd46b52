"""What counts as a batch of images: channels last, uint8 or floats in [0, 1]."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.checks import traced

Array = jax.Array | np.ndarray


def checked(images: Any, name: str = "images") -> Any:
    """`images` as an array of its own dtype, or an error that says what is wrong with it.

    Nothing is copied. Traced values are checked for shape and dtype only.
    """
    if not isinstance(images, jax.Array):
        images = np.asarray(images)
    if images.ndim < 2:
        raise ValueError(f"{name} must be a batch, shape (N, ...); got shape {images.shape}")
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        raise ValueError(
            f"{name} of shape {images.shape} look channels first; use .transpose(0, 2, 3, 1)"
        )
    if images.dtype == np.uint8:
        return images
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise TypeError(f"{name} must be uint8 or floats in [0, 1], not {images.dtype}")
    if images.size and not traced(images):
        with jax.ensure_compile_time_eval():
            low, high = float(images.min()), float(images.max())
        if not np.isfinite([low, high]).all():
            raise ValueError(f"{name} contain NaN or infinite values")
        if low < 0 or high > 1:
            advice = "divide by 255" if low >= 0 and high > 2 else "normalise inside the classifier"
            raise ValueError(f"{name} must lie in [0, 1] but span [{low:g}, {high:g}]; {advice}")
    return images


def as_float(images: Array) -> jax.Array:
    """float32 pixels, with uint8 scaled to [0, 1]."""
    if images.dtype != np.uint8:
        return jnp.asarray(images, jnp.float32)
    # XLA multiplies by a rounded 1/255, which misses NumPy's quotient by one bit for half of the
    # levels. Both products here are exact enough that their sum is the correctly rounded quotient.
    levels = jnp.asarray(images).astype(jnp.float32)
    coarse, fine = levels * (257 / 2**16), levels * (1 / 255 - 257 / 2**16)
    return coarse + fine


def to_uint8(images: Array) -> jax.Array:
    """The 8-bit images that saving to a file would give."""
    return jnp.round(jnp.clip(as_float(images), 0, 1) * 255).astype(jnp.uint8)


def flatten(images: Any) -> Any:
    """One row per image."""
    return images.reshape(len(images), int(np.prod(images.shape[1:])))
