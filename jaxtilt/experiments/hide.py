"""Hide one of the user's pictures in another."""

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
from jaxtilt.experiments.measures.likeness import psnr
from jaxtilt.report import Result
from jaxtilt.stego import header
from jaxtilt.stego.layout import Layout
from jaxtilt.stego.pictures import enlarged

FILE = "steganogram.png"
# Below this PSNR, a report points out that the change may show.
VISIBLE_DB = 34


@dataclass(frozen=True, kw_only=True)
class Config(PictureSettings):
    """The result looks like the picture `cover`, and holds the picture `secret`."""

    cover: str
    secret: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.save_as is not None and Path(self.save_as).suffix.lower() in LOSSY:
            kind = LOSSY[Path(self.save_as).suffix.lower()]
            raise ValueError(
                f"{kind} changes pixels, which would destroy the secret. Use "
                f"save_as={Path(self.save_as).with_suffix('.png')}."
            )


def run(config: Config) -> Result:
    """Make the steganogram, and reveal it again to measure what comes back."""
    given, secret = read_picture("cover", config.cover), read_picture("secret", config.secret)
    cover = enlarged(given)
    hidden = stego.hide(cover, secret, config.key)
    revealed = stego.reveal(hidden, config.key)
    settings = header.read(hidden, config.key)
    (cover_db,), (secret_db,) = psnr(hidden[None], cover[None]), psnr(revealed[None], secret[None])

    path = config.save(hidden, FILE)
    summary = [
        f"{path} is {cover_db:.1f} dB from its cover, and reveals the secret at {secret_db:.1f} dB."
    ]
    carried = Layout.of(cover.shape[:2], secret.shape[:2], config.key).carried
    if cover.shape != given.shape:
        summary.append(f"The cover was too small, and is now {cover.shape[1]}×{cover.shape[0]}.")
    if carried != secret.shape[:2]:
        summary.append(f"The cover has room for the detail of {carried[1]}×{carried[0]} pixels.")
    if cover_db < VISIBLE_DB:
        summary.append("The change may show; a large photograph without grain hides it better.")
    summary.append(
        "Send only that file, and as it is: JPEG and resizing destroy the secret, and this report "
        "shows it. To get the secret back, use experiment=reveal with the same key."
    )
    pictures = {"cover": cover, "steganogram": hidden, "secret": secret, "revealed": revealed}
    return Result(
        title=f"{Path(config.secret).name} hidden in {Path(config.cover).name}",
        summary=" ".join(summary),
        threat_model="A person who looks at the steganogram sees the cover. A statistical test "
        "can tell that it was changed, and the key scrambles the secret but does not encrypt it.",
        rows=[{"k": settings.k, "d": settings.d, "cover_db": cover_db, "secret_db": secret_db}],
        metrics=["cover_db", "secret_db"],
        glossary={
            "k": "The decoder's largest gain.",
            "d": "How many components of each of the secret's tiles are carried.",
            "cover_db": "The PSNR of the steganogram against its cover. Higher is closer.",
            "secret_db": "The same for the revealed picture against the secret.",
        },
        figures=[side_by_side("comparison", "The two pictures, before and after.", pictures)],
        files={FILE: partial(write_picture, pixels=hidden)},
    )
