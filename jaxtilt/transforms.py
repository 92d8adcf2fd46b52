"""Image transformations that have been proposed as defences. Each maps a batch to a batch.

They take uint8 or floats in [0, 1], return float32 in [0, 1], and can be traced in their settings.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Float

from jaxtilt.checks import integer, number
from jaxtilt.core.batching import in_chunks
from jaxtilt.core.images import as_float, checked
from jaxtilt.core.shapes import Count, Image, Images, ImagesLike, Key, Scalar

# The example quantisation tables of the JPEG standard (ITU-T T.81, annex K).
LUMINANCE = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
CHROMINANCE = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)
# The colour space of JFIF (ITU-T T.871), and the cosine transform of one side of a block.
_LUMA = np.array([0.299, 0.587, 0.114])
_TO_YCBCR = np.stack([_LUMA, ([0, 0, 1] - _LUMA) / 1.772, ([1, 0, 0] - _LUMA) / 1.402])
_DCT = scipy.fft.dct(np.eye(8), axis=0, norm="ortho")


def reduce_bits(images: ImagesLike, bits: int = 3) -> Images:
    """Round every value to one of ``2**bits`` levels.

    >>> reduce_bits(np.array([[0.1, 0.4, 0.6]]), bits=1).tolist()
    [[0.0, 0.0, 1.0]]
    """
    return _rounded(2.0 ** integer("bits", bits, 1, 8) - 1, checked(images))


def jpeg(images: ImagesLike, quality: int = 75) -> Images:
    """The lossy step of JPEG: round the cosine transform of every 8×8 block.

    It uses libjpeg's tables for this `quality`, from 1 to 100, and no chroma subsampling. Images
    have shape ``(N, rows, columns[, 1 or 3])``.

    >>> stripes = np.tile(np.uint8([127, 129]), (1, 8, 4))
    >>> (jpeg(stripes, quality=10)[0, 0, :4] * 255).round().tolist()
    [128.0, 128.0, 128.0, 128.0]
    """
    quality = integer("quality", quality, 1, 100)
    images = checked(images)
    if images.ndim < 3 or images.shape[3:] not in ((), (1,), (3,)):
        raise ValueError(f"jpeg needs grey or RGB images, not shape {images.shape}")
    return _run(_jpeg, quality, images)


def gaussian_noise(key: Key, images: ImagesLike, sigma: float = 0.05) -> Images:
    """Add independent normal noise of deviation `sigma`, and clip."""
    images = checked(images)
    return _run(_noisy, number("sigma", sigma, 0), images, jax.random.split(key, len(images)))


def resize_and_pad(key: Key, images: ImagesLike, smallest: float = 0.85) -> Images:
    """Shrink each image by a random factor from `smallest` to 1, to a random place on black.

    After Xie et al., "Mitigating Adversarial Effects Through Randomization" (2018), but the size
    stays the same, so that any model can follow it.
    """
    smallest = number("smallest", smallest, 0.1, 1)
    images = checked(images)
    if images.ndim < 3:
        raise ValueError(f"resizing needs images with rows and columns, not shape {images.shape}")
    return _run(_resized, smallest, images, jax.random.uniform(key, (len(images), 3), jnp.float32))


@partial(jax.jit, static_argnums=0)
def _run(
    transform: Callable[..., Image], setting: Scalar, images: ImagesLike, *draws: jax.Array
) -> Images:
    """``transform(setting, image, *draws)`` for each image, clipped, in bounded memory."""

    def one(image: Image, *draws: jax.Array) -> Image:
        return jnp.clip(transform(setting, as_float(image), *draws), 0, 1)

    return in_chunks(jax.vmap(one), images, *draws)


@jax.jit
def _rounded(top: Scalar, images: ImagesLike) -> Images:
    return jnp.round(as_float(images) * top) / top


def _jpeg(quality: Count, image: Image) -> Image:
    rows, columns, channels = jnp.atleast_3d(image).shape
    colours = _TO_YCBCR if channels == 3 else np.eye(1)
    tables = np.stack([LUMINANCE, CHROMINANCE, CHROMINANCE], -1)[None, :, None, :, :channels]
    # How libjpeg scales the tables for a quality.
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = jnp.clip((tables * percent + 50) // 100, 1, 255).astype(jnp.float32)

    def transformed(blocks: jax.Array, cosines: np.ndarray, colours: np.ndarray) -> jax.Array:
        matrices = [matrix.astype(np.float32) for matrix in (cosines, cosines, colours)]
        return jnp.einsum("aibjc,ui,vj,dc->aubvd", blocks, *matrices, precision="highest")

    levels = image.reshape(rows, columns, channels) * 255 - 128
    padded = jnp.pad(levels, [(0, -rows % 8), (0, -columns % 8), (0, 0)], "edge")
    blocks = padded.reshape(len(padded) // 8, 8, -1, 8, channels)
    rounded = jnp.round(transformed(blocks, _DCT, colours) / steps) * steps
    levels = transformed(rounded, _DCT.T, np.linalg.inv(colours)).reshape(padded.shape)
    return ((levels[:rows, :columns] + 128) / 255).reshape(image.shape)


def _noisy(sigma: Scalar, image: Image, key: Key) -> Image:
    return image + sigma * jax.random.normal(key, image.shape, jnp.float32)


def _resized(smallest: Scalar, image: Image, draw: Float[jax.Array, " 3"]) -> Image:
    """`draw` is uniform in [0, 1], and sets the scale and the two offsets."""
    scale = jnp.full(2, smallest + (1 - smallest) * draw[0])
    offset = draw[1:] * (1 - scale) * np.array(image.shape[:2], np.float32)
    return jax.image.scale_and_translate(
        image, image.shape, (0, 1), scale, offset, "linear", antialias=False
    )
