"""Hide one image in another, and put the decoder before a classifier (section 4.3; Figure 4)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jaxtilt import stego
from jaxtilt.checks import integer, number
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.settings import each
from jaxtilt.experiments.common.subject import SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures import steganogram as figures
from jaxtilt.experiments.measures.decoders import DecoderStudy, check_pairs
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Result, Row
from jaxtilt.report.output.records import write_csv
from jaxtilt.stego.strength import COVER_DB, PAPER, Strength

# With a dense basis, the default values of d are the dimension over each of these.
PARTS = (192, 48, 12, 3)


@dataclass(frozen=True, kw_only=True)
class Decoders:
    """The decoders: one for every pair of a tilting factor `k` and a strength `d`.

    By default they are the paper's: k is 450, and d rises to a third of the images' dimension. For
    images that are large enough for a separable basis, `jaxtilt.stego.choose` fills in k, d and the
    `falloff` from the training images, for steganograms that are `cover_db` from their covers.
    For those, a `gated` decoder is measured as well, unless k or d is given.
    """

    k: tuple[float, ...] | None
    d: tuple[int, ...] | None
    falloff: float | None = None
    cover_db: float = COVER_DB
    gated: bool | None = None

    def __post_init__(self) -> None:
        if self.k is not None:
            each(number, "tilt.k", self.k)
            if 0 in self.k:
                raise ValueError("tilt.k must not be 0: such a decoder reads nothing.")
        if self.d is not None:
            each(integer, "tilt.d", self.d, 0)
        if self.falloff is not None:
            number("tilt.falloff", self.falloff, 0)
        number("tilt.cover_db", self.cover_db, 0, 50)

    def strengths(self, basis: Basis) -> list[Strength]:
        """The settings of each decoder."""
        factors: Sequence[float | None] = self.k or [None if basis.separable else PAPER.k]
        usual = sorted({max(basis.size // part, 1) for part in PARTS})
        counts: Sequence[int | None] = self.d or ([None] if basis.separable else usual)
        return [
            stego.choose(basis, k, d, self.falloff, cover_db=self.cover_db)
            for k, d in itertools.product(factors, counts)
        ]

    def gated_strength(self, basis: Basis) -> Strength | None:
        """The settings of the gated decoder, if there is one. It takes the last k and d."""
        k, d = self.k[-1] if self.k else None, self.d[-1] if self.d else None
        usual = basis.separable and k is None and d is None
        if not (usual if self.gated is None else self.gated):
            return None
        return stego.choose(basis, k, d, self.falloff, cover_db=self.cover_db, gated=True)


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
    integer(f"tilt.d, for images of {size} values,", max(config.tilt.d or [0]), 0, size // 2)
    check_pairs(dataset)
    basis, basis_reused = fitted_basis(dataset)
    subject = config.subject(dataset)
    study = DecoderStudy(
        classifier=subject.classifier,
        basis=basis,
        dataset=dataset,
        pairs=config.pairs,
        eight_bit=config.eight_bit,
        seed=config.seed,
    )

    accuracy = (study.answers == dataset.test.labels).mean()
    rows: list[Row] = [{"model": "original", "k": 0.0, "d": 0, "accuracy": accuracy}]
    strengths, pictures = config.tilt.strengths(basis), []
    for strength in strengths:
        row, hidden, examples = study.measure(strength)
        rows.append({"model": "contaminated", **row})
        pictures.append(examples)

    last, covers, secrets = rows[-1], study.covers, study.secrets
    per_k = len(strengths) // len(config.tilt.k or [None])
    shown = [figures.contamination(last, pictures[-1], covers, secrets, dataset.classes)]
    if per_k > 1:
        shown.insert(0, figures.strengths(rows[-per_k:], pictures[-per_k:], covers, secrets))
        shown.append(figures.against_d(rows))
    tables, survives = {}, ""
    if study.has_files:
        survival, decoded = study.survival(strengths[-1], hidden)
        shown.append(figures.survival(survival, decoded))
        tables["survival.csv"] = partial(write_csv, rows=survival)
        survives = _survives(survival)

    quantities, gate = _quantities(rows[1:]), ""
    if gated := config.tilt.gated_strength(basis):
        rows.append({"model": "gated", **study.measure(gated, gated=True)[0]})
        gate = _gate(rows[-1])

    files = "8-bit" if config.eight_bit else "floating-point"
    return Result(
        title=f"A steganogram decoder on {dataset.name}",
        summary=f"At k={last['k']:g} and d={last['d']}, {files} steganograms are "
        f"{last['cover_db']:.1f} dB from their covers and decode to {last['secret_db']:.1f} dB "
        f"from their secrets. With the decoder before it, {subject.name} gives "
        f"{last['secret_rate']:.1%} of them the secret's label, and its accuracy on "
        f"{config.data.measured_on} goes from {accuracy:.1%} to {last['accuracy']:.1%}."
        f"{survives}{gate}{config.advice()}",
        threat_model="The attacker has the training images and puts a linear layer, the decoder, "
        "before a classifier. They never see or query the classifier. At test time they submit "
        f"a valid {files} steganogram, and succeed if it gets the label of the image hidden in it, "
        "which is of another class than the cover.",
        rows=with_share_intervals(
            rows, accuracy=len(dataset.test.labels), secret_rate=len(covers.labels)
        ),
        labels=["model", "k", "d"],
        metrics=["accuracy", "secret_rate", "secret_db"],
        percent=["accuracy", "agreement", "secret_rate", "secret_agreement", "secret_rate_plain"],
        glossary={
            "d": "The decoder's strength: how many components of the secret it restores.",
            "falloff": "The power of each component's deviation that its gain follows.",
            "agreement": "The share of natural images on which the prediction is the original's.",
            "secret_rate": "The share of steganograms that get the secret's label.",
            "secret_agreement": "The share that get the answer which the secret itself gets.",
            "secret_rate_plain": "The share with the secret's label without the decoder.",
            "cover_db": "The median PSNR of a steganogram against its cover. Higher is closer.",
            "secret_db": "The same for a decoded steganogram against its secret.",
            "natural_db": "The same for a decoded natural image against itself.",
        },
        figures=shown,
        files=tables,
        quantities=quantities,
        reused=reused([subject.model], basis_reused),
    )


def _gate(row: Row) -> str:
    return (
        " A gated decoder, which is not linear and acts only on images that look like "
        f"steganograms, gives {row['secret_rate']:.1%} the secret's label at an accuracy of "
        f"{row['accuracy']:.1%}."
    )


def _survives(survival: Sequence[Row]) -> str:
    rates = {row["channel"]: row["secret_rate"] for row in survival}
    return (
        f" After JPEG at quality 95, {rates['JPEG 95']:.0%} get the secret's label, and after "
        f"resizing to 90% and back, {rates['resized to 90% and back']:.0%}."
    )


def _quantities(decoders: Sequence[Row]) -> dict[str, str]:
    subjects = {"natural_db": "A decoded natural image", "secret_db": "A decoded steganogram"}
    return {
        f"{subject}, k={row['k']:g}, d={row['d']}": f"{row[column]:.1f} dB"
        for row in decoders
        for column, subject in subjects.items()
    }
