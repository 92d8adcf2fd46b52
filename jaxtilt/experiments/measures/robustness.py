"""`jaxtilt.evaluate` for a long run: a part of the images at a time, and many ε at once.

Each finished part is kept, so a run that was stopped carries on. The parts and their keys follow
from the model and the images alone, so it ends as an uninterrupted one does.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxtilt import store
from jaxtilt.attacks.driver.masks import as_mask
from jaxtilt.attacks.goals import untargeted
from jaxtilt.attacks.outcome import Outcome
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.outputs import are_finite, check_finite
from jaxtilt.classifiers.prediction import batch_size, predict
from jaxtilt.core.budgets import Budget
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import Key
from jaxtilt.data import Split
from jaxtilt.evaluation import stages
from jaxtilt.evaluation.running import COSTS
from jaxtilt.experiments.common.caching import resumable
from jaxtilt.experiments.common.model_keys import classifier_key

# A part fills this many of the model's batches on each device, so that few of its slots idle while
# the last images are attacked. It has no fewer and no more images than these.
BATCHES_IN_A_PART = 16
FEWEST_IN_A_PART, MOST_IN_A_PART = 64, Budget(1024, 8192)


class Tally(NamedTuple):
    """For each image: whether it has been fooled, and the passes and queries spent."""

    fooled: Int[np.ndarray, " images"]
    steps: Int[np.ndarray, " images"]
    gradients: Int[np.ndarray, " images"]
    queries: Int[np.ndarray, " images"]


class Robustness(NamedTuple):
    """An evaluation's outcome, and its tally after each attack, by that attack's name."""

    outcome: Outcome
    tallies: dict[str, Tally]


class Evaluation:
    """A classifier and its images, to be evaluated in any norm.

    Attributes:
        predictions: the classes that the clean images get.
    """

    def __init__(
        self,
        key: Key,
        classifier: Classifier,
        sample: Split,
        mask: np.ndarray | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of `jaxtilt.evaluate`, as JSON can hold them."""
        self._mask = as_mask(mask, sample.images.shape)
        self._key, self._classifier, self._sample, self._options = key, classifier, sample, options
        self._logits = predict(classifier, sample.images, key)
        check_finite(are_finite(self._logits))
        self.predictions, self._classes = self._logits.argmax(-1), self._logits.shape[1]
        self._model_key = classifier_key(classifier, sample.images)
        self._parts = _parts(len(sample.labels), batch_size(classifier, sample.images))

    def smallest(self, norm: str) -> Robustness:
        """Each image's smallest distance."""
        return self._in_parts(norm, None, None)

    def within(self, norm: str, radii: Sequence[float]) -> dict[float, Robustness]:
        """The evaluation at each ε, from the smallest on. Accuracy never rises with ε.

        The largest is tried first. An image that stands there, or whose example is already close
        enough, is not attacked again, so none pays twice for the whole cascade.
        """
        found: dict[float, Robustness] = {}
        wider = None
        for epsilon in sorted(set(radii), reverse=True):
            found[epsilon] = self._in_parts(norm, epsilon, wider)
            wider = found[epsilon].outcome
        return dict(reversed(found.items()))

    def _in_parts(self, norm: str, epsilon: float | None, wider: Outcome | None) -> Robustness:
        images, labels = self._sample
        total, settled = Outcome.skipped(images, self._classes), np.zeros(len(labels), bool)
        if wider is not None:
            settled = ~wider.success | (wider.distance <= np.float32(epsilon))
            # An image whose label is not its prediction costs nothing, and every shape stays.
            labels = np.where(settled, (self.predictions + 1) % self._classes, labels)
        settings = {"model": self._model_key, "norm": norm, "epsilon": epsilon, **self._options}
        gains: dict[str, np.ndarray] = {}
        notes: list[str] = []
        with progress("evaluating", len(labels)) as bar:
            for number, rows in enumerate(self._parts):
                key = jax.random.fold_in(self._key, number) if number else self._key
                mask = None if self._mask is None else np.asarray(self._mask[rows])
                inputs = images[rows], labels[rows], mask
                attack = partial(self._attack, key, *inputs, norm, epsilon)
                part = resumable(attack, settings, (key, inputs))
                total.put(rows, store.restore(total, part.arrays["outcome"]))
                for name, gain in zip(part.notes["attacks"], part.arrays["gains"], strict=True):
                    blank = np.zeros((len(gain), len(labels)), gain.dtype)
                    gains.setdefault(name, blank)[:, rows] += gain
                notes += part.notes["notes"]
                bar.update(len(inputs[1]))

        # Parts may end at different attacks, so it is each attack's own gain that is added up.
        tallies = np.cumsum(list(gains.values()), axis=0)
        if wider is not None:
            total.put(settled, self._inherited(wider, settled))
            tallies[..., settled] = np.array(_tally(total))[:, settled]
        total = replace(total, notes=tuple(dict.fromkeys(notes)))
        return Robustness(total, dict(zip(gains, map(Tally._make, tallies), strict=True)))

    def _inherited(self, wider: Outcome, rows: np.ndarray) -> Outcome:
        """At no cost: the examples that a larger ε gave, or else the clean images."""
        found = wider.take(rows)
        outcome = Outcome.skipped(self._sample.images[rows], self._classes)
        outcome.logits[:] = self._logits[rows]
        outcome.put(found.success, found.take(found.success))
        return replace(outcome, **{name: np.zeros_like(getattr(found, name)) for name in COSTS})

    def _attack(
        self,
        key: Key,
        images: np.ndarray,
        labels: np.ndarray,
        mask: np.ndarray | None,
        norm: str,
        epsilon: float | None,
    ) -> store.Stored:
        names, tallies = [], []
        goal = untargeted(labels)
        options: dict[str, Any] = self._options | {"mask": mask}
        for name, outcome in stages(key, self._classifier, images, goal, norm, epsilon, **options):
            names.append(name)
            tallies.append(_tally(outcome))
        arrays = {
            "outcome": store.files.named(outcome),
            "gains": np.diff(tallies, axis=0, prepend=0),
        }
        return store.Stored(arrays, {"attacks": names, "notes": list(outcome.notes)})


def _tally(outcome: Outcome) -> Tally:
    counts = outcome.success, outcome.steps, outcome.gradients, outcome.queries
    return Tally(*np.array(counts, np.int64))


def _parts(count: int, batch: int) -> list[slice]:
    """Parts of one size, to within an image, so that they share their compiled programs."""
    most = np.clip(BATCHES_IN_A_PART * batch, FEWEST_IN_A_PART, MOST_IN_A_PART.here)
    parts = math.ceil(count / (most * jax.device_count()))
    return [slice(count * n // parts, count * (n + 1) // parts) for n in range(parts)]
