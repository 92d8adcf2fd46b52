"""Measuring steganogram decoders on pairs of test images, alone and before a classifier."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Int

from jaxtilt import stego
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.batching import chunk_size, map_batches, map_images
from jaxtilt.core.images import to_uint8
from jaxtilt.core.shapes import ImagesLike
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.experiments.figures.steganogram import Pictures
from jaxtilt.experiments.measures.likeness import psnr
from jaxtilt.experiments.measures.survival import CHANNELS, passed_through
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Row
from jaxtilt.stego import Strength

# How many steganograms are sent through each channel, and how many of those are shown.
SENT, SHOWN = 40, 3


def check_pairs(dataset: Dataset) -> None:
    """Refuses a test split in which a cover has no secret of another class."""
    if (dataset.test.labels == dataset.test.labels[0]).all():
        raise ValueError(
            "Steganograms need test images of at least two classes; measure on more images, as "
            "with data.hold_out=100."
        )


@dataclass(frozen=True, kw_only=True)
class DecoderStudy:
    """Up to `pairs` covers from the test split, each with a random secret of another class."""

    classifier: Classifier
    basis: Basis
    dataset: Dataset
    pairs: int
    eight_bit: bool
    seed: int

    @cached_property
    def answers(self) -> Int[np.ndarray, " images"]:
        """The classifier's own, for the test images."""
        return self._answers(self.dataset.test.images)

    @cached_property
    def covers(self) -> Split:
        """The images that the steganograms look like."""
        return self.dataset.limit(test=self.pairs).test

    @cached_property
    def secrets(self) -> Split:
        """The images that they hold."""
        images, labels = self.dataset.test
        return Split(images[self._secret_rows], labels[self._secret_rows])

    @property
    def has_files(self) -> bool:
        """Whether the steganograms can be saved as PNG files. If so, they are measured after it."""
        return self.eight_bit and self.covers.images.shape[3:] in ((1,), (3,))

    def measure(self, strength: Strength, gated: bool = False) -> tuple[Row, np.ndarray, Pictures]:
        """One decoder's figures, its steganograms, and the first few pairs for showing."""
        covers, secrets, test = self.covers, self.secrets, self.dataset.test

        def encode(_: np.ndarray, cover: np.ndarray, secret: np.ndarray) -> jax.Array:
            hidden = stego.encode(self.basis, cover, secret, *strength, eight_bit=self.eight_bit)
            return to_uint8(hidden) if self.eight_bit else hidden

        size = chunk_size(covers.images)
        hidden = map_batches("hiding", size, encode, covers.images, secrets.images)
        hidden = passed_through("PNG", hidden) if self.has_files else hidden
        decoder = stego.decoder(self.basis, *strength, gated=gated)
        decoded, natural = (map_images("decoding", decoder, x) for x in (hidden, covers.images))
        before, after = self._answers(hidden), self._answers(decoded)
        contaminated = stego.contaminate(self.classifier, self.basis, *strength, gated=gated)
        predictions = predict(contaminated, test.images, jax.random.key(self.seed)).argmax(-1)
        pairs = {"cover_labels": covers.labels, "secret_labels": secrets.labels, "answers": after}
        note_each_image(f"k{strength.k:g}_d{strength.d}", predictions=predictions, **pairs)
        row = {
            **strength._asdict(),
            "accuracy": (predictions == test.labels).mean(),
            "agreement": (predictions == self.answers).mean(),
            "secret_rate": (after == secrets.labels).mean(),
            "secret_agreement": (after == self.answers[self._secret_rows]).mean(),
            "secret_rate_plain": (before == secrets.labels).mean(),
            "cover_db": np.median(psnr(hidden, covers.images)),
            "secret_db": np.median(psnr(decoded, secrets.images)),
            "natural_db": np.median(psnr(natural, covers.images)),
        }
        return row, hidden, Pictures.of(hidden, decoded, natural, before, after)

    def survival(
        self, strength: Strength, hidden: np.ndarray
    ) -> tuple[list[Row], list[np.ndarray]]:
        """For each of the `CHANNELS`, what is left of the secrets, and the first few decoded."""
        decoder = stego.decoder(self.basis, *strength)
        rows: list[Row] = []
        examples = []
        secrets, labels = (part[:SENT] for part in self.secrets)
        for channel in CHANNELS:
            decoded = map_images("decoding", decoder, passed_through(channel, hidden[:SENT]))
            secret_db = np.median(psnr(decoded, secrets))
            secret_rate = (self._answers(decoded) == labels).mean()
            rows.append({"channel": channel, "secret_db": secret_db, "secret_rate": secret_rate})
            examples.append(decoded[:SHOWN].copy())
        return rows, examples

    @cached_property
    def _secret_rows(self) -> Int[np.ndarray, " pairs"]:
        labels, random = self.dataset.test.labels, np.random.default_rng(self.seed)
        others = (np.flatnonzero(labels != label) for label in self.covers.labels)
        return np.array([random.choice(rows) for rows in others])

    def _answers(self, images: ImagesLike) -> Int[np.ndarray, " batch"]:
        return predict(self.classifier, images, jax.random.key(self.seed)).argmax(-1)
