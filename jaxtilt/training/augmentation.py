"""Random flips, shifts, rotations and cut-outs, on the device, as a single gather."""

import jax
import jax.numpy as jnp
from jaxtyping import Shaped

from jaxtilt.core.images import checked
from jaxtilt.core.shapes import ImagesLike, Key


def augment(
    key: Key,
    images: ImagesLike,
    *,
    flip: bool = True,
    shift: int = 3,
    rotation: float = 10.0,
    cutout: int = 0,
) -> Shaped[jax.Array, " batch *image"]:
    """Transform each image at random. The defaults are those of Tanay et al. (2018).

    Every output pixel copies the nearest input pixel, and edges are extended. Interpolation would
    blur away the low-variance components that test images still have.

    >>> image = jnp.array([[[0.0, 1.0]]])
    >>> copies = augment(jax.random.key(0), image.repeat(20, 0), shift=0, rotation=0)
    >>> sorted({tuple(copy[0]) for copy in copies.tolist()})
    [(0.0, 1.0), (1.0, 0.0)]

    Args:
        key: a JAX random key.
        images: shape ``(N, rows, columns[, channels])``; the dtype is kept.
        flip: mirror half of the images left to right.
        shift: the largest move along each axis, in whole pixels.
        rotation: the largest turn, in degrees.
        cutout: the side of a square that is painted grey.
    """
    images = jnp.asarray(checked(images))
    if not (flip or shift or rotation or cutout):
        return images
    if images.ndim not in (3, 4):
        raise ValueError(f"augmentation needs images with rows and columns, not {images.shape}")
    rows, columns = images.shape[1:3]
    down, across = jnp.mgrid[:rows, :columns]
    grey = jnp.asarray(128 if images.dtype == jnp.uint8 else 0.5, images.dtype)

    def one(image: jax.Array, draws: jax.Array) -> jax.Array:
        turn, mirror, move_y, move_x, hole_y, hole_x = draws
        angle = jnp.deg2rad(rotation) * (2 * turn - 1)
        y, x = down - (rows - 1) / 2, across - (columns - 1) / 2
        y, x = y * jnp.cos(angle) - x * jnp.sin(angle), y * jnp.sin(angle) + x * jnp.cos(angle)
        x = jnp.where(flip & (mirror < 0.5), -x, x)

        def source(offset: jax.Array, size: int, draw: jax.Array) -> jax.Array:
            move = jnp.floor(draw * (2 * shift + 1)) - shift
            return jnp.clip(jnp.round(offset + (size - 1) / 2) + move, 0, size - 1).astype(int)

        image = image[source(y, rows, move_y), source(x, columns, move_x)]
        hole = jnp.maximum(abs(down + 0.5 - hole_y * rows), abs(across + 0.5 - hole_x * columns))
        hole = hole.reshape(hole.shape + (1,) * (image.ndim - 2))
        return jnp.where(hole < cutout / 2, grey, image)

    return jax.vmap(one)(images, jax.random.uniform(key, (len(images), 6), jnp.float32))
