"""Random rectangles of an image."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.core.shapes import Image, Scalar


class Window(NamedTuple):
    """The row and column of every pixel, counted from the window's corner, and its size."""

    rows: jax.Array
    columns: jax.Array
    height: jax.Array
    width: jax.Array

    def mask(self) -> jax.Array:
        """Whether each pixel is inside."""
        rows = (self.rows >= 0) & (self.rows < self.height)
        return rows & (self.columns >= 0) & (self.columns < self.width)


def picture(image: Image) -> jax.Array:
    """Any example as rows, columns and channels. A vector is a single row."""
    if image.ndim < 3:
        return image.reshape(-1, image.shape[-1], 1)
    return image.reshape(-1, *image.shape[-2:])


def window(place: jax.Array, shape: tuple[int, ...], area: Scalar, odd: bool = False) -> Window:
    """A window at `place`, two uniform numbers; a square if the `picture` has room for one."""
    pixels = area * shape[0] * shape[1]
    side = jnp.round(jnp.sqrt(pixels))
    sides = jnp.stack([jnp.where(side > other, pixels / other, side) for other in shape[1::-1]])
    sides = jnp.maximum(sides.astype(jnp.int32), 1)
    sides = jnp.minimum(jnp.maximum(sides | 1, 3) if odd else sides, np.array(shape[:2]))
    top, left = (place * (np.array(shape[:2]) - sides + 1)).astype(jnp.int32)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return Window(rows[..., None] - top, columns[..., None] - left, *sides)
