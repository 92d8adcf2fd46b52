"""Single pictures that a user names: reading one, and writing one without replacing any file."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxtilt.data.own.decoding import Picture
from jaxtilt.data.own.pictures import decode_all
from jaxtilt.experiments.common.settings import Settings

LOSSLESS = {".png": "PNG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF", ".bmp": "BMP"}
LOSSY = {".jpg": "JPEG", ".jpeg": "JPEG", ".gif": "GIF"}
_OPTIONS: Mapping[str, Mapping[str, object]] = {"WEBP": {"lossless": True}, "JPEG": {"quality": 95}}


@dataclass(frozen=True, kw_only=True)
class PictureSettings(Settings):
    """The base of a `Config` whose experiment makes one picture.

    Attributes:
        key: any text. Hiding and revealing need the same.
        save_as: a new file for the picture, which is also written to the folder `out`.
    """

    key: str
    save_as: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if Path(self.out).suffix.lower() in LOSSLESS | LOSSY:
            name = Path(self.out).with_suffix(".png")
            raise ValueError(f"out is the report's folder. Name the picture with save_as={name}.")
        if self.save_as is None:
            return
        if Path(self.save_as).suffix.lower() not in LOSSLESS | LOSSY:
            raise ValueError(f"save_as={self.save_as} must end in one of {', '.join(LOSSLESS)}.")
        if Path(self.save_as).exists():
            raise FileExistsError(f"{self.save_as} exists already; choose another save_as.")

    def save(self, pixels: UInt8[np.ndarray, "rows columns channels"], name: str) -> Path:
        """Writes `save_as`, if it is given. Returns that, or else the place of `name` in `out`."""
        if self.save_as is None:
            return Path(self.out, name)
        write_picture(Path(self.save_as), pixels)
        return Path(self.save_as)


def read_picture(setting: str, path: str) -> UInt8[np.ndarray, "rows columns channels"]:
    """A picture file as a viewer shows it."""
    if not Path(path).is_file():
        fault = "is a folder; name one picture" if Path(path).is_dir() else "does not exist"
        raise FileNotFoundError(f"{setting}={path} {fault}.")
    return decode_all([Picture(path, Path(path))])[0]


def read_mask(setting: str, path: str) -> np.ndarray:
    """An .npy file as it is, or where a picture is nearer to white than to black."""
    if Path(path).suffix.lower() != ".npy":
        return read_picture(setting, path) > np.iinfo(np.uint8).max // 2
    try:
        return np.asarray(np.load(path, allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise ValueError(f"{setting}={path} is no readable array of numbers: {error}") from error


def write_picture(path: Path, pixels: UInt8[np.ndarray, "rows columns channels"]) -> None:
    """Writes a new file, in the format of its ending."""
    kind = (LOSSLESS | LOSSY)[path.suffix.lower()]
    content = encoded(pixels, kind, **_OPTIONS.get(kind, {}))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)


def encoded(pixels: UInt8[np.ndarray, "*picture"], kind: str, **options: object) -> bytes:
    """A grey or RGB picture as a file in one of Pillow's formats."""
    content = io.BytesIO()
    as_image(pixels).save(content, kind, **options)
    return content.getvalue()


def as_image(pixels: UInt8[np.ndarray, "rows columns channels"]) -> Image.Image:
    """Pillow wants no channel axis in a grey picture."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
