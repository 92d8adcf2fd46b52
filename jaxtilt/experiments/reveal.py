"""Get back the picture that `hide` put in another."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jaxtilt import stego
from jaxtilt.experiments.common.picture_files import (
    LOSSY,
    PictureSettings,
    read_picture,
    write_picture,
)
from jaxtilt.experiments.figures.steganogram import side_by_side
from jaxtilt.report import Result
from jaxtilt.stego.header import NoSecretError

FILE = "secret.png"


@dataclass(frozen=True, kw_only=True)
class Config(PictureSettings):
    """`picture` is the steganogram."""

    picture: str


def run(config: Config) -> Result:
    """Decode the picture, with the settings that it holds."""
    picture = read_picture("picture", config.picture)
    try:
        secret = stego.reveal(picture, config.key)
    except NoSecretError as error:
        if kind := LOSSY.get(Path(config.picture).suffix.lower()):
            error.add_note(f"No secret survives in a {kind} file; use the one that hide wrote.")
        elif not config.key:
            error.add_note("If it was hidden with a key, give that with key=.")
        raise

    rows, columns = secret.shape[:2]
    pictures = {"steganogram": picture, "secret": secret}
    return Result(
        title=f"The secret in {Path(config.picture).name}",
        summary=f"The secret, of {columns}×{rows} pixels, is in {config.save(secret, FILE)}.",
        threat_model="Whoever has the steganogram and its key can reveal the secret.",
        rows=[{"width": columns, "height": rows}],
        figures=[side_by_side("comparison", "The picture, and what it holds.", pictures)],
        files={FILE: partial(write_picture, pixels=secret)},
    )
