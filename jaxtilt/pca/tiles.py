"""Images as rows for a basis: one row for the whole image, or one for each square tile."""

import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtilt.core.shapes import Images
from jaxtilt.pca.basis import Basis

AnyArray = TypeVar("AnyArray", jax.Array, np.ndarray)


def tile_shape(shape: Sequence[int], size: int) -> tuple[int, ...]:
    """The part of an image of this shape that a basis of `size` dimensions describes."""
    if math.prod(shape) == size:
        return tuple(shape)
    side = math.isqrt(size // shape[-1])
    if len(shape) != 3 or side**2 * shape[2] != size or 2 * side > min(shape[:2]):
        raise ValueError(
            f"the basis has {size} dimensions, which fits neither images of shape {tuple(shape)} "
            "nor square tiles of them; fit it to these images or to their image_patches()"
        )
    return side, side, shape[2]


def project(basis: Basis, images: Images) -> Float[jax.Array, "batch tiles d"]:
    """The coordinates of each tile of each image."""
    if math.prod(images.shape[1:]) == basis.size:
        basis.check_fits(images)
    return basis.coordinates(split(images, basis.size) - basis.mean[None, None])


def split(images: Images, size: int, padding: str = "edge") -> Float[jax.Array, "batch tiles size"]:
    """Each image's tiles as rows. Tiles that overhang the image are filled by `padding`."""
    tile = tile_shape(images.shape[1:], size)
    if tile == images.shape[1:]:
        return images.reshape(len(images), 1, size)
    (rows, columns), side = images.shape[1:3], tile[0]
    images = jnp.pad(images, [(0, 0), (0, -rows % side), (0, -columns % side), (0, 0)], padding)
    tiles = images.reshape(len(images), -1, side, images.shape[2] // side, *tile[1:])
    return tiles.swapaxes(2, 3).reshape(len(images), -1, size)


def join(tiles: AnyArray, shape: Sequence[int]) -> AnyArray:
    """The images of this shape that `split` took apart."""
    tile = tile_shape(shape, tiles.shape[2])
    if tile == tuple(shape):
        return tiles.reshape(len(tiles), *shape)
    across = math.ceil(shape[1] / tile[0])
    images = tiles.reshape(len(tiles), -1, across, *tile).swapaxes(2, 3)
    return images.reshape(len(tiles), -1, across * tile[0], tile[2])[:, : shape[0], : shape[1]]
