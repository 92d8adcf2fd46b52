"""Hide one image in another, and put the decoder before a classifier (section 4.3; Figure 4)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from jaxtilt import stego
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.batching import chunk_size, map_batches
from jaxtilt.core.images import as_float, flatten
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import ImagesLike
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.settings import each
from jaxtilt.experiments.common.subject import SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures import steganogram as figures
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Result, Row


@dataclass(frozen=True, kw_only=True)
class Decoders:
    """The decoders: one for every pair of a tilting factor `k` and a strength `d`.

    By default `d` rises to a third of the images' dimension: 16, 64, 256 and 1024 on CIFAR-10.
    """

    k: tuple[float, ...]
    d: tuple[int, ...] | None

    def __post_init__(self) -> None:
        each(number, "tilt.k", self.k)
        if 0 in self.k:
            raise ValueError("tilt.k must not be 0: such a decoder reads nothing.")
        if self.d is not None:
            each(integer, "tilt.d", self.d, 0)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """`pairs` counts the steganograms, and `eight_bit` makes them as image files hold them."""

    tilt: Decoders
    pairs: int
    eight_bit: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        integer("pairs", self.pairs, 1)


def run(config: Config) -> Result:
    """Measure each decoder on pairs of test images, alone and before the classifier."""
    dataset = config.dataset()
    size = dataset.test.images[0].size
    strengths = config.tilt.d or sorted({max(size // part, 1) for part in (192, 48, 12, 3)})
    integer(f"tilt.d, for images of {size} values,", max(strengths), 0, size // 2)
    covers, secrets = _pairs(dataset, config.pairs, config.seed)
    basis, basis_reused = fitted_basis(dataset)
    subject = config.subject(dataset)

    key = jax.random.key(config.seed)
    plain = predict(subject.classifier, dataset.test.images, key).argmax(-1)
    accuracy = (plain == dataset.test.labels).mean()
    rows: list[Row] = [{"model": "original", "k": 0.0, "d": 0, "accuracy": accuracy}]
    pictures = []
    decoders = list(itertools.product(config.tilt.k, strengths))
    with progress("decoding", len(decoders), "decoder") as bar:
        for k, d in decoders:
            contaminated = stego.contaminate(subject.classifier, basis, k, d)
            predictions = predict(contaminated, dataset.test.images, key).argmax(-1)
            columns, shown = _hide(config, basis, k, d, covers, secrets, subject.classifier)
            pictures.append(shown)
            rows.append(
                {
                    "model": "contaminated",
                    "k": k,
                    "d": d,
                    "accuracy": (predictions == dataset.test.labels).mean(),
                    "agreement": (predictions == plain).mean(),
                    **columns,
                }
            )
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
        rows=with_share_intervals(
            rows, accuracy=len(dataset.test.labels), secret_rate=len(covers.labels)
        ),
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
            figures.strengths(
                rows[-len(strengths) :], pictures[-len(strengths) :], covers, secrets
            ),
            figures.contamination(last, pictures[-1], covers, secrets, dataset.classes),
            *([figures.against_d(rows)] if len(strengths) > 1 else []),
        ],
        quantities=_quantities(rows[1:]),
        reused=reused([subject.model], basis_reused),
    )


def _hide(
    config: Config, basis: Basis, k: float, d: int, covers: Split, secrets: Split, plain: Classifier
) -> tuple[Row, figures.Pictures]:
    """What one decoder makes of the steganograms, and the first few of them."""
    key = jax.random.key(config.seed)
    decode = partial(stego.decode, basis, k=k, d=d)

    def encode(
        _: np.ndarray, cover: np.ndarray, secret: np.ndarray
    ) -> tuple[ImagesLike, dict[str, jax.Array]]:
        hidden = stego.encode(basis, cover, secret, k, d, eight_bit=config.eight_bit)
        return hidden, {
            "cover_db": _squared_error(hidden, cover),
            "secret_db": _squared_error(decode(hidden), secret),
            "natural_db": _squared_error(decode(cover), cover),
        }

    size = chunk_size(covers.images)
    hidden, errors = map_batches("hiding", size, encode, covers.images, secrets.images)
    before = predict(plain, hidden, key).argmax(-1)
    after = predict(stego.contaminate(plain, basis, k, d), hidden, key).argmax(-1)
    row = {
        "secret_rate": (after == secrets.labels).mean(),
        "secret_rate_plain": (before == secrets.labels).mean(),
        **{column: _psnr(errors[column]) for column in ("cover_db", "secret_db", "natural_db")},
    }
    decoded, natural = (decode(images[: figures.EXAMPLES]) for images in (hidden, covers.images))
    return row, figures.Pictures.of(hidden, decoded, natural, before, after)


@jax.jit
def _squared_error(first: ImagesLike, second: ImagesLike) -> jax.Array:
    return flatten((as_float(first) - as_float(second)) ** 2).mean(1)


def _psnr(squared_errors: np.ndarray) -> float:
    """The median peak signal-to-noise ratio, in decibels.

    >>> round(_psnr(np.array([0.01])), 3)
    20.0
    """
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(np.median(squared_errors)))


def _pairs(dataset: Dataset, count: int, seed: int) -> tuple[Split, Split]:
    """Covers from the test split, each with a random secret of another class."""
    images, labels = dataset.test
    if (labels == labels[0]).all():
        raise ValueError(
            "Steganograms need test images of at least two classes; measure on more images, as "
            "with data.hold_out=100."
        )
    covers, random = dataset.limit(test=count).test, np.random.default_rng(seed)
    chosen = [random.choice(np.flatnonzero(labels != label)) for label in covers.labels]
    return covers, Split(images[chosen], labels[chosen])


def _quantities(decoders: Sequence[Row]) -> dict[str, str]:
    subjects = {"natural_db": "A decoded natural image", "secret_db": "A decoded steganogram"}
    return {
        f"{subject}, k={row['k']:g}, d={row['d']}": f"{row[column]:.1f} dB"
        for row in decoders
        for column, subject in subjects.items()
    }
