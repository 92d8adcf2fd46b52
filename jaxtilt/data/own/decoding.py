"""One encoded picture (PNG, JPEG and so on), as the 8-bit sRGB pixels that a viewer shows."""

import io
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from jaxtilt.data.errors import reading
from jaxtilt.data.framing import Framing, Sizing
from jaxtilt.data.resizing import FILTER, fitted

WHITE_16 = 2**16 - 1

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_DRAFT_MARGIN = 4  # A JPEG is decoded at no less than this many times the size that is wanted.
_SAME_COLOURS = 0.5  # The mean difference, in levels, up to which a profile is a version of sRGB.
_BLANK = 240  # A picture with no darker value shows nothing on white.
_PNG_DEPTH_OFFSET = 24  # The byte of a PNG's header that holds the bits per channel.
_WHITE_IS_ZERO = 0  # One of TIFF's photometric interpretations.


class Picture(NamedTuple):
    """A picture's file or its bytes, and what to call it in an error."""

    name: str
    content: Path | bytes


class Decoded(NamedTuple):
    """Pixels of shape (H, W, 1) or (H, W, 3), and the highest value if the file has 16 bits."""

    pixels: np.ndarray
    peak: int | None


def decode(picture: Picture, sizing: Sizing, square: bool, white: int) -> Decoded:
    """Decode a picture, upright and reduced.

    Args:
        picture: What to decode.
        sizing: A framing, or the length to which a larger picture's longer side is shrunk.
        square: Scale its central square to that length instead.
        white: The value that stands for white in a 16-bit grey picture.
    """
    name, content = picture
    with reading(name):
        # Given a path, Pillow maps a grey TIFF into memory, and scrambles it if it is rotated.
        content = content if isinstance(content, bytes) else content.read_bytes()
        with _opened(content) as file:
            if isinstance(sizing, Framing):
                size = (max(sizing.size), max(sizing.size))
            else:
                size = (sizing, sizing) if square and sizing else fitted(file.size, sizing)
            file.draft(None, (size[0] * _DRAFT_MARGIN, size[1] * _DRAFT_MARGIN))
            stored = file.size
            ImageOps.exif_transpose(file, in_place=True)
            size = size if file.size == stored else size[::-1]
            image, peak = _eight_bit(file, content, white)
            image = _opaque(image)
            if isinstance(sizing, Framing):
                image = sizing.apply(image)
            elif image.size != size:
                image = ImageOps.fit(image, size, FILTER) if square else image.resize(size, FILTER)
            image = _in_srgb(image, file.info.get("icc_profile"))
            return Decoded(np.atleast_3d(np.asarray(image)), peak)


def stored_size(picture: Picture) -> tuple[int, int]:
    """A picture's width and height, from its header."""
    with reading(picture.name), _opened(picture.content) as file:
        return file.size


def _opened(content: Path | bytes) -> Image.Image:
    try:
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        image = Image.open(source, formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise ValueError(f"it is damaged, or none of {', '.join(_FORMATS)}") from error
    # Cameras add previews to a JPEG as further frames, which Pillow calls MPO.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise ValueError("it has several frames; save one image per file")
    return image


def _eight_bit(image: Image.Image, content: bytes, white: int) -> tuple[Image.Image, int | None]:
    tags = getattr(image, "tag_v2", {})
    bits = np.max(tags.get(ExifTags.Base.BitsPerSample, 0))
    bits = content[_PNG_DEPTH_OFFSET] if image.format == "PNG" else int(bits)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        values = np.asarray(image)
        peak = int(values.max())
        if 8 < bits < 16:
            white, peak = 2**bits - 1, WHITE_16  # The file states its range.
        levels = np.rint(values * np.float32(255 / white)).astype(np.uint8)
        if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            levels = 255 - levels  # Pillow inverts only 8 bits and fewer.
        return Image.fromarray(levels), peak
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; use 8 or 16 bits, or an .npz")
    if bits == 16:
        # Pillow keeps only the high byte of colour, so the low one could be anything.
        return image, max(257 * int(np.asarray(image.convert("RGB")).max()), 256)
    return image, None


def _opaque(image: Image.Image) -> Image.Image:
    """Laid over white, or over black if its shapes are white."""
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")
    image = image.convert("RGBA")

    def over(colour: str) -> Image.Image:
        return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")

    shown = over("white")
    hidden = np.min(shown.getextrema()) >= _BLANK and image.getchannel("A").getbbox()
    return over("black") if hidden else shown


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _transform(profile, image.mode) if profile else None
    converted = transform.apply(image) if transform else image
    return converted.convert("L" if image.mode == "L" else "RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """From an ICC profile to sRGB. None if it is sRGB, whose pixels must stay exactly as saved."""
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # Viewers too pass over a profile that is damaged, or is for other channels.
    probe = Image.frombytes(mode, (32, 32), np.random.RandomState(0).bytes(32 * 32 * len(mode)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > _SAME_COLOURS else None
