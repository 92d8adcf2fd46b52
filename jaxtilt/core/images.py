"""What counts as a batch of images: channels last, uint8 or floats in [0, 1]."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

from jaxtilt.checks import traced
from jaxtilt.core.pixel_range import ROUNDING, check_channels_last, in_range
from jaxtilt.core.shapes import AnyArray, ImagesLike

Array = jax.Array | np.ndarray


def checked(images: AnyArray, name: str = "images") -> Shaped[AnyArray, " batch *image"]:
    """`images` as an array of uint8 or of floats, or an error that says what is wrong with it.

    Neither kind is copied; other integers become uint8. Traced values are checked for shape and
    dtype only.
    """
    images = _array(images, name)
    shape = images.shape
    if len(shape) < 2:
        raise ValueError(f"{name} must be a batch, shape (N, ...); got shape {shape}")
    if len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > 4:
        raise ValueError(f"{name} of shape {shape} look like one image; add a batch axis: [None]")
    check_channels_last(shape, name)
    return _pixels(images, name)


def as_float(images: ImagesLike) -> jax.Array:
    """float32 pixels, with integers scaled to [0, 1]. Floats may have any value."""
    images = as_pixels(images)
    return _from_levels(images) if images.dtype == np.uint8 else jnp.asarray(images, jnp.float32)


def as_pixels(images: ImagesLike) -> Shaped[AnyArray, " batch *image"]:
    """What `as_float` takes, not yet converted: an array of uint8, or of floats of any value."""
    images = _array(images, "images")
    return images if jnp.issubdtype(images.dtype, jnp.floating) else _pixels(images, "images")


def to_uint8(images: ImagesLike) -> jax.Array:
    """The 8-bit images that saving to a file would give."""
    # Overshoot is clipped, but another scale, such as floats up to 255, is refused.
    images = _pixels(_array(images, "images"), "images", slack=0.5)
    return jnp.asarray(images) if images.dtype == np.uint8 else _to_levels(as_float(images))


def flatten(images: Shaped[AnyArray, " batch *image"]) -> Shaped[AnyArray, "batch values"]:
    """One row per image."""
    return images.reshape(len(images), int(np.prod(images.shape[1:])))


def _array(images: AnyArray, name: str) -> AnyArray:
    if isinstance(images, list | tuple) and len(shapes := set(map(np.shape, images))) > 1:
        first, second, *_ = sorted(shapes)
        raise ValueError(f"{name} must all have one shape, but some are {first} and some {second}")
    return images if isinstance(images, jax.Array) else np.asarray(images)


def _pixels(images: AnyArray, name: str, slack: float = ROUNDING) -> AnyArray:
    if images.dtype == np.uint8:
        return images
    if not traced(images):
        with jax.ensure_compile_time_eval():
            return in_range(images, name, slack)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise TypeError(f"under jit, {name} must be uint8 or floats in [0, 1], not {images.dtype}")
    return images


@partial(jax.jit, inline=True)
def _from_levels(images: ImagesLike) -> jax.Array:
    # XLA multiplies by a rounded 1/255, which misses NumPy's quotient by one bit for half of the
    # levels. Both products here are exact enough that their sum is the correctly rounded quotient.
    levels = jnp.asarray(images).astype(jnp.float32)
    coarse, fine = levels * (257 / 2**16), levels * (1 / 255 - 257 / 2**16)
    return coarse + fine


@partial(jax.jit, inline=True)
def _to_levels(images: jax.Array) -> jax.Array:
    return jnp.round(jnp.clip(images, 0, 1) * 255).astype(jnp.uint8)
