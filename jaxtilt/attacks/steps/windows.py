"""Random rectangles of an image."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.attacks.steps.regions import Region
from jaxtilt.core.shapes import Count, Image, Scalar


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


def window(
    place: jax.Array, shape: tuple[int, ...], area: Scalar, region: Region = None, odd: bool = False
) -> Window:
    """A window at `place`, two uniform numbers; a square if the `picture` has room for one.

    With a `region`, the window is around one of its pixels, and `area` is a share of the rows and
    columns that the region occupies. So a small patch is searched as a small image would be.
    """
    if region is None:
        sides = _sides(shape[0], shape[1], area, odd)
        corner = (place * (np.array(shape[:2]) - sides + 1)).astype(jnp.int32)
    else:
        pixels = region.reshape(shape).any(-1)
        occupied = pixels.any(1), pixels.any(0)
        height, width = (jnp.maximum(line.sum(), 1) for line in occupied)
        sides = _sides(height, width, area, odd)
        row = _drawn(place[0], pixels.sum(1))
        centre = jnp.stack([row, _drawn(place[1], pixels[row])])
        first = jnp.stack([line.argmax() for line in occupied])
        end = jnp.stack([len(line) - line[::-1].argmax() for line in occupied])
        corner = jnp.clip(centre - sides // 2, first, end - sides)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return Window(rows[..., None] - corner[0], columns[..., None] - corner[1], *sides)


def _sides(height: Count | int, width: Count | int, area: Scalar, odd: bool) -> jax.Array:
    pixels = area * height * width
    side = jnp.round(jnp.sqrt(pixels))
    sides = jnp.stack([jnp.where(side > other, pixels / other, side) for other in (width, height)])
    sides = jnp.maximum(sides.astype(jnp.int32), 1)
    return jnp.minimum(jnp.maximum(sides | 1, 3) if odd else sides, jnp.array([height, width]))


def _drawn(draw: Scalar, weights: jax.Array) -> Count:
    """The index that a uniform number picks, with chances in proportion to whole `weights`."""
    ends = jnp.cumsum(weights)
    return (ends > jnp.minimum(draw * ends[-1], ends[-1] - 1)).argmax()
