"""Random flips, shifts, rotations and cut-outs, on the device, as a single gather."""

import jax
import jax.numpy as jnp

from jaxtilt.core.images import checked


def augment(
    key: jax.Array,
    images: jax.Array,
    *,
    flip: bool = True,
    shift: int = 3,
    rotation: float = 10.0,
    cutout: int = 0,
) -> jax.Array:
    """Transform each image at random. The defaults are those of Tanay et al. (2018).

    Every output pixel copies the nearest input pixel, and edges are extended. Interpolation would
    blur away the low-variance components that test images still have.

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

    def one(image: jax.Array, draw: jax.Array) -> jax.Array:
        angle = jnp.deg2rad(rotation) * (2 * draw[0] - 1)
        y, x = down - (rows - 1) / 2, across - (columns - 1) / 2
        y, x = y * jnp.cos(angle) - x * jnp.sin(angle), y * jnp.sin(angle) + x * jnp.cos(angle)
        x = jnp.where(flip & (draw[1] < 0.5), -x, x)

        def source(offset: jax.Array, size: int, draw: jax.Array) -> jax.Array:
            move = jnp.floor(draw * (2 * shift + 1)) - shift
            return jnp.clip(jnp.round(offset + (size - 1) / 2) + move, 0, size - 1).astype(int)

        image = image[source(y, rows, draw[2]), source(x, columns, draw[3])]
        hole = jnp.maximum(abs(down + 0.5 - draw[4] * rows), abs(across + 0.5 - draw[5] * columns))
        hole = hole.reshape(hole.shape + (1,) * (image.ndim - 2))
        return jnp.where(hole < cutout / 2, grey, image)

    return jax.vmap(one)(images, jax.random.uniform(key, (len(images), 6), jnp.float32))
