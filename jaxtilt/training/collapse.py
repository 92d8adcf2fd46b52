"""Catastrophic overfitting: a model learns to mislead one gradient step, and loses its robustness.

A batch transform asks for the check by having a `check` attribute. `epochs` then holds a few images
back and attacks them after each epoch, and `Fallback` keeps the weights that stood up best.
A set too small to spare `FEWEST_IMAGES` is checked on images that it trains on.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Int

from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.core.shapes import ImagesLike, Key, LabelsLike, PyTree

MOST_IMAGES, FEWEST_IMAGES, LARGEST_SHARE = 256, 32, 0.05
# How much more accuracy one step may leave than several. Sound models show up to 0.2 early on.
LARGEST_GAP = 0.25


class CollapseWarning(UserWarning):
    """Single-step adversarial training has overfitted catastrophically."""


class Check(Protocol):
    """What a transform's `check` is. Until its `ramp` has ended, a model is not yet judged."""

    @property
    def ramp(self) -> Any: ...

    def accuracies(
        self, key: Key, classifier: Classifier, images: ImagesLike, labels: LabelsLike
    ) -> tuple[float, float]:
        """Under one gradient step, and under several."""


def checked_examples(examples: int) -> tuple[Int[np.ndarray, " checked"], bool]:
    """The places of the images to attack, and whether training can spare them."""
    spare = int(LARGEST_SHARE * examples) >= FEWEST_IMAGES
    count = min(MOST_IMAGES, int(LARGEST_SHARE * examples) if spare else examples)
    return np.sort(np.random.default_rng(0).choice(examples, count, replace=False)), spare


def check_metrics(
    check: Check, accuracies: tuple[float, float], progress: float
) -> dict[str, float]:
    """An epoch's metrics of the check. `progress` is the share of training that is done."""
    one, several = accuracies
    collapsed = np.float32(progress) >= check.ramp and one - several > LARGEST_GAP
    return {"fgsm_accuracy": one, "pgd_accuracy": several, "collapsed": int(collapsed)}


def describe(metrics: Mapping[str, Any]) -> str:
    """Why an epoch counts as collapsed."""
    return (
        f"after epoch {metrics['epoch']}, {metrics['fgsm_accuracy']:.0%} of the checked training "
        f"images withstand FGSM, but only {metrics['pgd_accuracy']:.0%} PGD"
    )


def warn(metrics: Mapping[str, Any]) -> None:
    """Say that this epoch is the first to have collapsed."""
    warnings.warn(
        f"Catastrophic overfitting: {describe(metrics)}. The model has learnt to mislead a single "
        "gradient. Unless it recovers, the weights of the epoch that best withstood PGD take its "
        "place. Train against several steps of PGD, or at a smaller epsilon.",
        CollapseWarning,
        stacklevel=3,
    )


@dataclass
class Fallback:
    """The variables that have best withstood PGD so far, and that accuracy."""

    variables: PyTree = None
    accuracy: float = -1.0

    def offer(self, variables: PyTree, metrics: Mapping[str, Any]) -> bool:
        """Copy an epoch's variables if they are the best, and say whether they were."""
        better = "collapsed" in metrics and metrics["pgd_accuracy"] >= self.accuracy
        if better:
            self.variables = jax.tree.map(np.array, variables)
            self.accuracy = metrics["pgd_accuracy"]
        return better

    def final(self, variables: PyTree, metrics: Mapping[str, Any]) -> PyTree:
        """The variables to keep, given those of the last epoch."""
        return self.variables if metrics.get("collapsed") else variables
