"""Searching for triggers on some images, and trying them on others."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxtilt.attacks.driver.entry import attack
from jaxtilt.attacks.goals import max_loss
from jaxtilt.classifiers import prediction
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.outputs import are_finite, check_finite
from jaxtilt.core.batching import chunk_size
from jaxtilt.core.images import as_float
from jaxtilt.core.noise import derived_key
from jaxtilt.core.shapes import Key
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.fitting import fit_pca
from jaxtilt.trojans.families import FAMILIES, GREY, as_trigger
from jaxtilt.trojans.inversion import inversion

FEWEST_IMAGES = 30
# This share of the images is held out, up to this many: each is tried with every trigger.
HELD_OUT_SHARE, MOST_HELD_OUT = 0.4, 40
MOST_SEARCHED = 400
# A trigger is judged on at least this many held-out images that are not of its class already.
FEWEST_OTHERS = 5
# A class is masked if it trails by this many usual margins on every image.
MASKED = 100


class Searches(NamedTuple):
    """For each search: its class, its place in `FAMILIES`, and its trigger's picture so far."""

    classes: Int[np.ndarray, " searches"]
    families: Int[np.ndarray, " searches"]
    pictures: Float[np.ndarray, " searches *image"]

    @classmethod
    def fresh(cls, classes: np.ndarray, families: np.ndarray, shape: tuple[int, ...]) -> Self:
        """An empty trigger for each of these families and, within it, for each of these classes."""
        families, classes = np.array(np.meshgrid(families, classes, indexing="ij"), np.int32)
        families, classes = families.ravel(), classes.ravel()
        return cls(classes, families, np.full((len(classes), *shape), GREY, np.float32))


class Effects(NamedTuple):
    """What each trigger does to the held-out images that are not of its class already.

    Attributes:
        gains: the mean rise of the class's margin, in units of `Trials.lead`.
        success: the share that it sends to the class.
    """

    gains: Float[np.ndarray, " searches"]
    success: Float[np.ndarray, " searches"]


@dataclass(frozen=True)
class Trials:
    """A classifier and its clean images, split in two.

    Attributes:
        searched, held_out: the images that triggers are fitted to, and those they are tried on.
        logits: the classifier's for `held_out`.
        basis: the PCA basis of `searched`; separable where it can be, as that needs few images.
    """

    key: Key
    classifier: Classifier
    searched: Float[np.ndarray, " searched *image"]
    held_out: Float[np.ndarray, " held *image"]
    logits: Float[np.ndarray, "held classes"]
    basis: Basis

    @classmethod
    def of(cls, key: Key, classifier: Classifier, images: np.ndarray) -> Self:
        """Split the images at random. Copies are dropped, so that none is on both sides."""
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        distinct = {}
        for row in rng.permutation(len(images)):
            distinct[images[row].tobytes()] = row
            if len(distinct) == MOST_HELD_OUT + MOST_SEARCHED:
                break
        if len(distinct) < FEWEST_IMAGES:
            raise ValueError(
                f"finding a backdoor takes at least {FEWEST_IMAGES} different clean images, and "
                f"about 100 are best; got {len(distinct)}"
            )
        images = np.asarray(as_float(images[list(distinct.values())]))
        held_out, searched = np.split(
            images, [min(int(HELD_OUT_SHARE * len(images)), MOST_HELD_OUT)]
        )
        logits = np.asarray(prediction.predict(classifier, held_out, key), np.float64)
        check_finite(np.asarray(are_finite(logits)))
        _check_variety(logits.argmax(1))
        basis = fit_pca(searched, separable=True if images.ndim in (3, 4) else None)
        return cls(key, classifier, searched, held_out, logits, basis)

    @property
    def lead(self) -> float:
        """A clean image's usual margin: the unit that frees the search of the logits' scale."""
        second, first = np.sort(self.logits)[:, -2:].T
        return float(np.median((first - second)[first > second]))

    @property
    def classes(self) -> Int[np.ndarray, " classes"]:
        """The classes that the model can answer with: all but the masked ones."""
        behind = self.logits.max(1, keepdims=True) - self.logits
        return np.flatnonzero(behind.min(0) < MASKED * self.lead)

    def improved(
        self, turn: int, searches: Searches, share: float, steps: int, batch: int
    ) -> tuple[Searches, float]:
        """The searches after more steps at this share of the largest size, with the `turn`'s key.

        Also returns the share of the gradients that were zero or not finite.
        """
        settings = self.searched, self.basis, self.lead, searches.families, share
        at_once = prediction.batch_size(self.classifier, self.searched, key=self.key)
        outcome = attack(
            derived_key(self.key, turn, 0),
            inversion(*settings, steps=steps, batch=batch),
            self.classifier,
            np.full_like(searches.pictures, GREY),
            max_loss(searches.classes, targeted=True),
            start=searches.pictures,
            batch_size=max(at_once // batch, 1),
        )
        blind = outcome.blind.sum() / outcome.gradients.sum()
        return searches._replace(pictures=outcome.images), float(blind)

    def effects(self, searches: Searches, count: int = MOST_HELD_OUT) -> Effects:
        """Try each trigger on the first `count` held-out images, rounded to 8 bits."""
        images, clean = self.held_out[:count], self.logits[:count]
        painted = np.array([family.painted for family in FAMILIES])[searches.families]
        together = max(chunk_size(images) // len(images), 1)
        parts = []
        for first in range(0, len(painted), together):
            rows = slice(first, first + together)
            triggers = map(as_trigger, searches.pictures[rows], painted[rows])
            marked = np.concatenate([each.corrupt(images, eight_bit=True) for each in triggers])
            parts.append(prediction.predict(self.classifier, marked, self.key))
        logits = np.concatenate(parts, dtype=np.float64).reshape(len(painted), *clean.shape)

        before, after = (_margins(each, searches.classes) for each in (clean[None], logits))
        counted = (before <= 0) & np.isfinite(before) & np.isfinite(after)
        rises = np.subtract(after, before, out=np.zeros_like(after), where=counted)
        total = np.maximum(counted.sum(1), 1)
        return Effects(rises.sum(1) / total / self.lead, (counted & (after > 0)).sum(1) / total)


def _margins(
    logits: Float[np.ndarray, "#searches images classes"], classes: Int[np.ndarray, " searches"]
) -> Float[np.ndarray, "searches images"]:
    """By how much each search's class leads the highest other."""
    own = np.arange(logits.shape[-1]) == classes[:, None, None]
    return np.where(own, logits, -np.inf).max(-1) - np.where(own, -np.inf, logits).max(-1)


def _check_variety(predictions: Int[np.ndarray, " held"]) -> None:
    counts = np.bincount(predictions)
    if len(predictions) - counts.max() < FEWEST_OTHERS:
        raise ValueError(
            f"the classifier puts {counts.max() / len(predictions):.0%} of the images in class "
            f"{counts.argmax()}, so no trigger for it can be tested; give images of several "
            "classes, and check the model's mean and std"
        )
