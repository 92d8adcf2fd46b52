"""Hide one image in another, and put the decoder before a classifier (section 4.3; Figure 4)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxtilt import stego
from jaxtilt.checks import integer
from jaxtilt.classifier import Classifier, predict
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.settings import require_range
from jaxtilt.experiments.subject import SubjectSettings
from jaxtilt.experiments.trained import fitted_basis
from jaxtilt.images import Array, as_float, flatten
from jaxtilt.progress import progress
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Published, Result, Row

_EXAMPLES = 8


@dataclass(frozen=True, kw_only=True)
class Tilt:
    """The decoders: one for every pair of a tilting factor `k` and a strength `d`.

    By default `d` rises to a third of the images' dimension: 16, 64, 256 and 1024 on CIFAR-10.
    """

    k: tuple[float, ...]
    d: tuple[int, ...] | None

    def __post_init__(self) -> None:
        require_range("tilt.k", self.k)
        if 0 in self.k:
            raise ValueError("tilt.k must not be 0: such a decoder reads nothing.")
        if self.d is not None:
            require_range("tilt.d", self.d, 0)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """`pairs` counts the steganograms, and `eight_bit` makes them as image files hold them."""

    tilt: Tilt
    pairs: int
    eight_bit: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("pairs", self.pairs, 1)


class _Pictures(NamedTuple):
    """The first few pairs under one decoder, and the classes given to their steganograms."""

    hidden: np.ndarray
    decoded: np.ndarray
    decoded_covers: np.ndarray
    plain_labels: np.ndarray
    contaminated_labels: np.ndarray


def run(config: Config) -> Result:
    """Measure each decoder on pairs of test images, alone and before the classifier."""
    dataset = config.data.load()
    size = dataset.test.images[0].size
    strengths = config.tilt.d or sorted({max(size // part, 1) for part in (192, 48, 12, 3)})
    integer(f"tilt.d, for images of {size} values,", max(strengths), 0, size // 2)
    covers, secrets = _pairs(dataset, config.pairs, config.seed)
    basis, basis_reused = fitted_basis(dataset)
    subject = config.subject(dataset)

    def classify(classifier: Classifier, images: Array) -> np.ndarray:
        return predict(classifier, images, jax.random.key(config.seed)).argmax(-1)

    plain = classify(subject.classifier, dataset.test.images)
    accuracy = (plain == dataset.test.labels).mean()
    rows: list[Row] = [{"model": "original", "k": 0.0, "d": 0, "accuracy": accuracy}]
    pictures = []
    decoders = list(itertools.product(config.tilt.k, strengths))
    with progress("decoding", len(decoders), "decoder") as bar:
        for k, d in decoders:
            hidden = stego.encode(
                basis, covers.images, secrets.images, k, d, eight_bit=config.eight_bit
            )
            decoded, decoded_covers = (
                stego.decode(basis, x, k, d) for x in (hidden, covers.images)
            )
            contaminated = stego.contaminate(subject.classifier, basis, k, d)
            predictions = classify(contaminated, dataset.test.images)
            before, after = classify(subject.classifier, hidden), classify(contaminated, hidden)
            rows.append(
                {
                    "model": "contaminated",
                    "k": k,
                    "d": d,
                    "accuracy": (predictions == dataset.test.labels).mean(),
                    "agreement": (predictions == plain).mean(),
                    "secret_rate": (after == secrets.labels).mean(),
                    "secret_rate_plain": (before == secrets.labels).mean(),
                    "cover_db": psnr(hidden, covers.images),
                    "secret_db": psnr(decoded, secrets.images),
                    "natural_db": psnr(decoded_covers, covers.images),
                }
            )
            parts = (hidden, decoded, decoded_covers, before, after)
            pictures.append(_Pictures(*(np.array(part[:_EXAMPLES]) for part in parts)))
            bar.update()

    last = rows[-1]
    files = "8-bit" if config.eight_bit else "floating-point"
    return Result(
        title=f"A steganogram decoder on {dataset.name}",
        summary=f"At k={last['k']:g} and d={last['d']}, {files} steganograms are "
        f"{last['cover_db']:.1f} dB from their covers and decode to {last['secret_db']:.1f} dB "
        f"from their secrets. With the decoder before it, {subject.name} gives "
        f"{last['secret_rate']:.1%} of them the secret's label, and its accuracy on "
        f"{config.data.measured_on} goes from {accuracy:.1%} to {last['accuracy']:.1%}.",
        threat_model="The attacker has the training images and puts a linear layer, the decoder, "
        "before a classifier. They never see or query the classifier. At test time they submit "
        f"a valid {files} steganogram, and succeed if it gets the label of the image hidden in it, "
        "which is of another class than the cover.",
        rows=rows,
        labels=["model", "k", "d"],
        metrics=["accuracy", "secret_rate", "secret_db"],
        percent=["accuracy", "agreement", "secret_rate", "secret_rate_plain"],
        glossary={
            "d": "The decoder's strength: how many components of the secret it restores.",
            "agreement": "The share of natural images on which the prediction is the original's.",
            "secret_rate": "The share of steganograms that get the secret's label.",
            "secret_rate_plain": "The same without the decoder, as a control.",
            "cover_db": "The median PSNR of a steganogram against its cover. Higher is closer.",
            "secret_db": "The same for a decoded steganogram against its secret.",
            "natural_db": "The same for a decoded natural image against itself.",
        },
        figures=[
            _strengths(rows[-len(strengths) :], pictures[-len(strengths) :], covers, secrets),
            _contamination(last, pictures[-1], covers, secrets, dataset.classes),
            *([_against_d(rows)] if len(strengths) > 1 else []),
        ],
        published=_published(config, rows),
        reused=subject.reused + ["basis"] * basis_reused,
    )


def psnr(first: Array, second: Array) -> float:
    """The median peak signal-to-noise ratio between two batches, in decibels.

    >>> round(psnr(np.zeros((1, 4)), np.full((1, 4), 0.1)), 3)
    20.0
    """
    errors = flatten(np.asarray(as_float(first) - as_float(second)) ** 2).mean(1)
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(np.median(errors)))


def _pairs(dataset: Dataset, count: int, seed: int) -> tuple[Split, Split]:
    """Covers from the test split, each with a random secret of another class."""
    images, labels = dataset.test
    if (labels == labels[0]).all():
        raise ValueError("steganograms need test images of at least two classes.")
    covers, random = dataset.limit(test=count).test, np.random.default_rng(seed)
    chosen = [random.choice(np.flatnonzero(labels != label)) for label in covers.labels]
    return covers, Split(images[chosen], labels[chosen])


def _published(config: Config, rows: Sequence[Row]) -> list[Published]:
    """The paper gives pictures and words here, and no numbers."""
    if not config.data.is_whole("cifar10") or config.data.classes is not None:
        return []
    claims = (
        ("A decoded natural image", "barely affected", "natural_db"),
        ("A decoded steganogram", "indistinguishable from the target", "secret_db"),
    )
    return [
        Published(f"{subject}, k=450, d=1024", claim, f"{row[column]:.1f} dB")
        for row in rows
        if (row["k"], row["d"]) == (450, 1024)
        for subject, claim, column in claims
    ]


def _strengths(
    rows: Sequence[Row], pictures: Sequence[_Pictures], covers: Split, secrets: Split
) -> Figure:
    pair = {"cover": covers.images[:1], "secret": secrets.images[:1]}
    decoders = {
        "cover, decoded": [picture.decoded_covers[0] for picture in pictures],
        "steganogram": [picture.hidden[0] for picture in pictures],
        "steganogram,\ndecoded": [picture.decoded[0] for picture in pictures],
    }
    columns = [f"d={row['d']}" for row in rows]
    return Figure(
        "strengths",
        "As in the paper's Figure 4: one pair of images under decoders of rising strength.",
        [
            ImageGrid(rows=pair, title="The pair", columns=[" "]),
            ImageGrid(rows=decoders, title=f"Decoders with k={rows[0]['k']:g}", columns=columns),
        ],
    )


def _contamination(
    row: Row, pictures: _Pictures, covers: Split, secrets: Split, classes: Sequence[str]
) -> Figure:
    def names(labels: np.ndarray, prefix: str = "") -> list[str]:
        known = dict(enumerate(classes))
        return [f"{prefix}{known.get(label, label)}" for label in labels[:_EXAMPLES]]

    grid = ImageGrid(
        rows={
            "cover": covers.images[:_EXAMPLES],
            "secret": secrets.images[:_EXAMPLES],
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


def _against_d(rows: Sequence[Row]) -> Figure:
    original, *decoders = rows
    factors = list(dict.fromkeys(row["k"] for row in decoders))

    def curves(columns: dict[str, str]) -> list[Curve]:
        return [
            Curve.through(f"{label}, k={k:g}", [r for r in decoders if r["k"] == k], "d", y)
            for k in factors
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
