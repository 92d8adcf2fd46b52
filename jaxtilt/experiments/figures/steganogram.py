"""The figures of `steganogram`, after the paper's Figure 4, and of `hide` and `reveal`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxtilt.core.images import Array
from jaxtilt.data import Split
from jaxtilt.data.resizing import shrunk
from jaxtilt.experiments.figures.parts import class_names
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Row

EXAMPLES = 8
# A user's picture is shown with at most this many pixels a side.
LONGEST_SIDE = 640


class Pictures(NamedTuple):
    """The first few pairs under one decoder, and the classes given to their steganograms."""

    hidden: np.ndarray
    decoded: np.ndarray
    decoded_covers: np.ndarray
    plain_labels: np.ndarray
    contaminated_labels: np.ndarray

    @classmethod
    def of(cls, *batches: Array) -> Self:
        """The first few entries of each field."""
        return cls(*(np.asarray(batch)[:EXAMPLES].copy() for batch in batches))


def strengths(
    rows: Sequence[Row], pictures: Sequence[Pictures], covers: Split, secrets: Split
) -> Figure:
    """One pair under each decoder."""
    pair = {"cover": covers.images[:1], "secret": secrets.images[:1]}
    decoders = {
        "cover, decoded": [picture.decoded_covers[0] for picture in pictures],
        "steganogram": [picture.hidden[0] for picture in pictures],
        "steganogram,\ndecoded": [picture.decoded[0] for picture in pictures],
    }
    columns = [f"k={row['k']:g}\nd={row['d']}" for row in rows]
    return Figure(
        "strengths",
        "As in the paper's Figure 4: one pair of images under decoders of rising strength.",
        [
            ImageGrid(rows=pair, title="The pair", columns=[" "]),
            ImageGrid(rows=decoders, title="Decoders", columns=columns),
        ],
    )


def contamination(
    row: Row, pictures: Pictures, covers: Split, secrets: Split, classes: Sequence[str]
) -> Figure:
    """The first few pairs under one decoder, with the classes that they are given."""

    def names(labels: np.ndarray, prefix: str = "") -> list[str]:
        return class_names(classes, labels[:EXAMPLES], prefix)

    grid = ImageGrid(
        rows={
            "cover": covers.images[:EXAMPLES],
            "secret": secrets.images[:EXAMPLES],
            "steganogram": pictures.hidden,
            "decoded": pictures.decoded,
        },
        notes={
            "cover": names(covers.labels),
            "secret": names(secrets.labels),
            "steganogram": names(pictures.plain_labels, "→ "),
            "decoded": names(pictures.contaminated_labels, "→ "),
        },
        title=f"Contamination at k={row['k']:g}, d={row['d']}",
    )
    caption = "Arrows give the classifier's prediction, without the decoder and then behind it."
    return Figure("contamination", caption, [grid])


def survival(rows: Sequence[Row], decoded: Sequence[np.ndarray]) -> Figure:
    """The first few steganograms, decoded after each channel."""
    grid = ImageGrid(
        rows={f"pair {number}": pair for number, pair in enumerate(np.stack(decoded, 1), 1)},
        columns=[textwrap.fill(row["channel"], 13) for row in rows],
        notes={"pair 1": [f"{row['secret_db']:.1f} dB" for row in rows]},
        title="Decoded after saving or resizing",
    )
    caption = "What is left of the secrets, with their median PSNR. survival.csv has the figures."
    return Figure("survival", caption, [grid])


def side_by_side(name: str, caption: str, pictures: Mapping[str, np.ndarray]) -> Figure:
    """Pictures of any sizes under their titles, two to a row."""
    panels = [
        ImageGrid(rows={"": shrunk(picture[None], LONGEST_SIDE)}, title=title)
        for title, picture in pictures.items()
    ]
    return Figure(name, caption, panels, columns=2)


def against_d(rows: Sequence[Row]) -> Figure:
    """Image quality and the classifier's answers against the strength."""
    original, *decoders = rows
    by_k = {f", k={r['k']:g}": [o for o in decoders if o["k"] == r["k"]] for r in decoders}
    # Where k was chosen for each d, the decoders make one curve.
    groups = {"": decoders} if len(by_k) == len(decoders) else by_k

    def curves(columns: dict[str, str]) -> list[Curve]:
        return [
            Curve.through(label + name, group, "d", y)
            for name, group in groups.items()
            for y, label in columns.items()
        ]

    likeness = {
        "cover_db": "steganogram to cover",
        "natural_db": "decoded natural image to itself",
        "secret_db": "decoded steganogram to secret",
    }
    rates = {"accuracy": "accuracy", "secret_rate": "steganograms with the secret's label"}
    log_x = min(row["d"] for row in decoders) > 0
    panels = [
        Curves(
            curves=curves(likeness), title="Likeness", x_label="d", y_label="PSNR (dB)", log_x=log_x
        ),
        Curves(
            curves=curves(rates),
            title="The classifier behind the decoder",
            x_label="d",
            y_label="share of images",
            levels={"accuracy without the decoder": original["accuracy"]},
            log_x=log_x,
            percent=True,
        ),
    ]
    return Figure("against_d", "Image quality and contamination against the strength.", panels)
