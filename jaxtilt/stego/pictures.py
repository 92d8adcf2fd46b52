"""Hiding one picture in another, of any size and shape, with no data but the two of them.

Each tile of the secret is encoded in one of the cover, in the `cosine_basis`. The key shuffles the
tiles and the carriers, and the settings travel in the picture, in its `header`.
"""

import math

import jax
import numpy as np
from jaxtyping import Float, Shaped, UInt8
from PIL import Image

from jaxtilt.core.batching import chunk_size, map_batches, map_images
from jaxtilt.core.images import to_uint8
from jaxtilt.core.shapes import ImagesLike
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.cosine import cosine_basis
from jaxtilt.stego import header
from jaxtilt.stego.encoding import encode
from jaxtilt.stego.layout import Layout, Picture, Size, Tiles
from jaxtilt.stego.strength import ROUNDING_NOISE, Strength

# The best for photographs. Hidden pictures depend on it.
FALLOFF = 0.6
# An error in the steganogram counts this many times one in the revealed secret.
COVER_WEIGHT = 3.0
# k and d are chosen on at most this many tiles.
SAMPLE = 256
# Keeps k within what the header holds, also for two pictures that are the same.
LEAST_K, MOST_K = 1.0, 10_000.0


def hide(
    cover: Shaped[np.ndarray, "*cover"], secret: Shaped[np.ndarray, "*secret"], key: str = ""
) -> Picture:
    """An RGB picture that looks like `cover`, and from which `reveal` recovers `secret`.

    k and d are chosen for the pair. A secret with more pixels than the cover loses detail, as if it
    were shrunk to that many. A cover of fewer than 46 pixels is enlarged. Save the result without
    loss, as PNG does: JPEG and resizing destroy the secret.

    >>> cover, secret = np.full((16, 24, 3), 0.5), np.linspace(0, 1, 200).reshape(20, 10)
    >>> shown = reveal(hide(cover, secret, "a key"), "a key")
    >>> shown.shape, bool(np.abs(shown[..., 0] / 255 - secret).mean() < 0.02)
    ((20, 10, 1), True)

    Args:
        cover, secret: one grey or RGB picture each, as uint8 or floats in [0, 1].
        key: any text. It scrambles the secret, but is no encryption.
    """
    cover, secret = enlarged(_rgb(cover, "cover")), _rgb(secret, "secret")
    layout = Layout.of(_size(cover), _size(secret), key)
    covers, secrets = layout.taken(cover), layout.split(_resized(secret, layout.carried))
    strength = _strength(cosine_basis(*layout.tile), covers, secrets)
    basis = _basis(layout, strength.d, key)

    def encoded(_: np.ndarray, covers: Tiles, secrets: Tiles) -> jax.Array:
        return to_uint8(encode(basis, covers, secrets, *strength, eight_bit=True))

    tiles = map_batches("hiding", chunk_size(covers), encoded, covers, secrets)
    grey = bool((secret == secret[..., :1]).all())
    settings = header.Header(*_size(secret), grey=grey, k=float(strength.k), d=strength.d)
    return header.written(layout.replaced(cover, tiles), settings, key)


def reveal(
    picture: Shaped[np.ndarray, "*picture"], key: str = ""
) -> UInt8[np.ndarray, "rows columns channels"]:
    """The secret that `hide` put in a picture, at its own size, with one channel if it is grey.

    Raises:
        ValueError: if the picture has none for this key.
    """
    picture = _rgb(picture, "picture")
    settings = header.read(picture, key)
    size = settings.rows, settings.columns
    if math.prod(size) > 2 * (Image.MAX_IMAGE_PIXELS or math.inf):
        raise ValueError(f"the secret claims {size[1]}×{size[0]} pixels, which is too many")
    layout = Layout.of(_size(picture), size, key)
    basis = _basis(layout, settings.d, key)
    gains = Strength(settings.k, settings.d, FALLOFF).gains(basis)
    tiles = map_images("revealing", lambda x: _restored(basis, gains, x), layout.taken(picture))
    secret = _resized(layout.joined(tiles), size)
    return np.array(Image.fromarray(secret).convert("L"))[..., None] if settings.grey else secret


def enlarged(cover: UInt8[np.ndarray, "rows columns channels"]) -> np.ndarray:
    """The cover, with each pixel repeated if there are too few to hold the header in RGB."""
    factor = math.ceil(math.sqrt(header.BITS / (3 * math.prod(_size(cover)))))
    return cover if factor == 1 else cover.repeat(factor, 0).repeat(factor, 1)


def _resized(picture: Picture, size: Size) -> Picture:
    return np.array(Image.fromarray(picture).resize(size[::-1], Image.Resampling.LANCZOS))


@jax.jit
def _restored(basis: Basis, gains: Float[jax.Array, " d"], tiles: ImagesLike) -> jax.Array:
    """The decoded tiles' first d components. The others hold only the cover and the payload."""
    coordinates = basis.tilted(gains).coordinates(basis.centre(tiles))
    restored = basis.leading(len(gains)).unproject(coordinates)
    return to_uint8(restored.reshape(tiles.shape))


def _basis(layout: Layout, d: int, key: str) -> Basis:
    """The basis of a tile, with its last `d` components in the key's order."""
    basis = cosine_basis(*layout.tile)
    first = basis.size - d
    return basis.select(np.r_[:first, first + header.shuffled(d, key, "carriers")])


def _strength(basis: Basis, covers: Tiles, secrets: Tiles) -> Strength:
    """The settings of least weighted error for these tiles."""
    sample = np.linspace(0, len(covers) - 1, min(len(covers), SAMPLE)).astype(int)
    cover, secret = (np.asarray(basis.project(tiles[sample])) for tiles in (covers, secrets))
    half = basis.size // 2
    shares = np.asarray(Strength(1.0, half, FALLOFF).gains(basis)) ** 2

    # Entry i of each sum is for d = i + 1, and is a squared error over a whole tile.
    unit_payload = np.cumsum(((secret - cover) ** 2).mean(0)[:half] / shares)
    unit_rounding = ROUNDING_NOISE * np.cumsum(shares)
    emptied = np.cumsum((cover**2).mean(0)[::-1][:half])
    unrestored = (secret**2).mean(0).sum() - np.cumsum((secret**2).mean(0)[:half])
    k = ((COVER_WEIGHT * unit_payload / unit_rounding) ** 0.25).clip(LEAST_K, MOST_K)
    payload = unit_payload / k**2
    best = int(np.argmin(COVER_WEIGHT * (emptied + payload) + unrestored + unit_rounding * k**2))
    return Strength(k=float(np.float16(k[best])), d=best + 1, falloff=FALLOFF)


def _rgb(picture: Shaped[np.ndarray, "*picture"], name: str) -> Picture:
    picture = np.asarray(picture)
    if picture.ndim < 2 or picture.shape[2:] not in ((), (1,), (3,)) or not picture.size:
        raise ValueError(
            f"{name} must be one grey or RGB picture, of shape (rows, columns[, 1 or 3]); got "
            f"{picture.shape}"
        )
    levels = picture if picture.dtype == np.uint8 else np.asarray(to_uint8(picture))
    return np.broadcast_to(np.atleast_3d(levels), (*picture.shape[:2], 3))


def _size(picture: Picture) -> Size:
    return picture.shape[0], picture.shape[1]
