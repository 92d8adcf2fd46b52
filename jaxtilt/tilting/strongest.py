"""Choosing k and d: the strongest tilt that stays within a given loss of accuracy."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt import norms
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.activations import check_layer
from jaxtilt.classifiers.adapters import Classifier, as_classifier, as_model
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.modules import is_module, is_nnx
from jaxtilt.classifiers.prediction import correct, predict
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import ImagesLike, LabelsLike, PyTree
from jaxtilt.evaluation import evaluate
from jaxtilt.pca.basis import Basis
from jaxtilt.tilting.estimate import estimate_k
from jaxtilt.tilting.layer import matching_layer, tilt

# How many images the default `distance` attacks.
ATTACKED = 100
# k is searched over this many powers of ten below `max_k`, to within 5%.
DECADES = 5
HALVINGS = 8


class Trial(NamedTuple):
    """The largest affordable k for one d, its loss, and the tilted model's median distance."""

    k: float
    d: int
    loss: float
    distance: float


class Tuned(NamedTuple):
    """The tilted parameters, their k and d, and the trial of every d that was affordable."""

    params: PyTree
    k: float
    d: int
    trials: list[Trial]


def strongest_tilt(
    model: Any,
    params: PyTree,
    layer: str,
    basis: Basis,
    images: ImagesLike,
    labels: LabelsLike | None = None,
    *,
    loss: float = 0.005,
    caution: float = 2.0,
    d: Sequence[int] = (2, 4, 8, 16, 32, 64),
    max_k: float = 1e4,
    distance: Callable[[Classifier], float] | None = None,
    estimate: bool = False,
) -> Tuned:
    """For each d, bisect the largest k within the `loss`, and keep the most fragile model.

    A tilt is affordable if its loss on `images`, plus `caution` standard errors, is at most `loss`.

    Args:
        model: a `Model`, a Linen or NNX module, or a function ``model(params, images)``.
        params, layer, basis: as for `tilt`; a model with weights may pass None for `params`.
        images: held out from training and from the basis, whose flat directions are flatter on its
            own images than on others. Not the test set. Use thousands for a small `loss`.
        labels: with them the loss is of accuracy; without, of agreement with the untilted model.
        loss: a fraction, so 0.005 is half a point.
        caution: the search tends to stop where the images were lucky, so it needs a margin.
        d: the numbers of directions to try. Those that the layer cannot take are left out.
        max_k: the largest k. Along pixels that never change, any k is affordable.
        distance: a model's fragility, where less is more fragile. By default, the median L2
            distance that `evaluate` finds for 100 of the images.
        estimate: for a costly model or few images. Two to four passes give each k, at which the
            model's own confidence expects that `loss` of accuracy, so the true loss is as likely
            to be above it as below. `labels` and `caution` are not used.
    """
    if params is None:
        whole = as_model(model, np.shape(images)[1:])
        if whole is None:
            raise TypeError("a function model(params, images) needs its params")
        model, params = whole, model if is_nnx(model) else whole.variables
    loss, max_k = number("loss", loss, 0, 1), float(number("max_k", max_k, 0, strict=True))
    caution, found = number("caution", caution, 0), matching_layer(params, layer, basis)
    most = min(len(found.matrix) - (found.bias is None), found.matrix.shape[1])
    counts = [count for count in d if integer("d", count, 1) <= most]
    if not counts:
        raise ValueError(f"{layer!r} takes at most d={most}, but d is {list(d)}")

    build = partial(
        as_classifier if isinstance(model, Model) or is_module(model) else Partial, model
    )
    if isinstance(untilted := build(params), Model):
        check_layer(untilted, layer, images)
    if labels is not None and not estimate:
        original = correct(untilted, images, labels)
    else:
        scores = np.asarray(predict(untilted, images))
        labels, original = scores.argmax(1), np.ones(len(images), bool)
    sample = np.asarray(images)[np.random.default_rng(0).permutation(len(images))[:ATTACKED]]

    def nearest(classifier: Classifier) -> float:
        answers = predict(classifier, sample).argmax(1)
        outcome = evaluate(jax.random.key(0), classifier, sample, answers, "l2")
        return float(norms.median(outcome.distance))

    def tilted(count: int, k: float) -> Classifier:
        return build(tilt(params, layer, basis, k, count))

    def logits_at(count: int, k: float) -> np.ndarray:
        return np.asarray(predict(tilted(count, k), images))

    def lost_at(count: int, k: float) -> np.ndarray:
        return original.astype(float) - correct(tilted(count, k), images, labels)

    trials, bounds = [], (max_k / 10**DECADES, max_k)
    with progress("choosing k and d", len(counts), "d") as bar:
        for count in counts:
            if estimate:
                best = estimate_k(partial(logits_at, count), scores, loss, *bounds)
            else:
                best = _bisect_k(partial(lost_at, count), loss, caution, *bounds)
            if best is not None:
                k, cost = best
                trials.append(Trial(k, count, cost, (distance or nearest)(tilted(count, k))))
            bar.update()
    if not trials:
        raise ValueError(f"no tilt of {layer!r} loses as little as {loss:.2%}; try a smaller d")
    chosen = min(trials, key=lambda trial: trial.distance)
    return Tuned(tilt(params, layer, basis, chosen.k, chosen.d), chosen.k, chosen.d, trials)


def _bisect_k(
    lost_at: Callable[[float], np.ndarray], loss: float, caution: float, low: float, high: float
) -> tuple[float, float] | None:
    """The largest affordable k and its loss, given each image's loss at any k."""
    best = None
    with progress("bisecting k", HALVINGS, "tilt") as bar:
        for _ in range(HALVINGS):
            k = math.sqrt(low * high)
            lost = lost_at(k)
            if lost.mean() + caution * lost.std() / np.sqrt(len(lost)) <= loss:
                low, best = k, (k, float(lost.mean()))
            else:
                high = k
            bar.update()
    return best
