"""Choosing k and d: the strongest tilt that stays within a given loss of accuracy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt import norms
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.activations import check_layer
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.modules import is_module, is_nnx
from jaxtilt.classifiers.prediction import correct, predict
from jaxtilt.core.images import Array
from jaxtilt.core.progress import progress
from jaxtilt.evaluation import evaluate
from jaxtilt.pca.basis import Basis
from jaxtilt.tilting.layer import matching_layer, tilt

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

    params: Any
    k: float
    d: int
    trials: list[Trial]


def strongest_tilt(
    model: Any,
    params: Any,
    layer: str,
    basis: Basis,
    images: Array,
    labels: Array | None = None,
    *,
    loss: float = 0.005,
    caution: float = 2.0,
    d: Sequence[int] = (2, 4, 8, 16, 32, 64),
    max_k: float = 1e4,
    distance: Callable[[Classifier], float] | None = None,
) -> Tuned:
    """For each d, bisect the largest k within the `loss`, and keep the most fragile model.

    A tilt is affordable if its loss on `images`, plus `caution` standard errors, is at most `loss`.

    Args:
        model: a Linen or NNX module, or a function ``model(params, images)``.
        params, layer, basis: as for `tilt`; an NNX module may pass None for `params`.
        images: held out from training and from the basis, whose flat directions are flatter on its
            own images than on others. Not the test set. Use thousands for a small `loss`.
        labels: with them the loss is of accuracy; without, of agreement with the untilted model.
        loss: a fraction, so 0.005 is half a point.
        caution: the search tends to stop where the images were lucky, so it needs a margin.
        d: the numbers of directions to try. Those that the layer cannot take are left out.
        max_k: the largest k. Along pixels that never change, any k is affordable.
        distance: a model's fragility, where less is more fragile. By default, the median L2
            distance that `evaluate` finds for 100 of the images.
    """
    params = model if params is None and is_nnx(model) else params
    loss, max_k = number("loss", loss, 0, 1), float(number("max_k", max_k, 0, strict=True))
    caution, found = number("caution", caution, 0), matching_layer(params, layer, basis)
    most = min(len(found.matrix) - (found.bias is None), found.matrix.shape[1])
    counts = [count for count in d if integer("d", count, 1) <= most]
    if not counts:
        raise ValueError(f"{layer!r} takes at most d={most}, but d is {list(d)}")

    def build(weights: Any) -> Classifier:
        if is_nnx(weights):
            return as_classifier(weights)
        return as_classifier(model, weights) if is_module(model) else Partial(model, weights)

    if is_module(model):
        check_layer(build(params), layer, images)
    if labels is None:
        labels, original = predict(build(params), images).argmax(1), np.ones(len(images), bool)
    else:
        original = correct(build(params), images, labels)
    sample = np.asarray(images)[np.random.default_rng(0).permutation(len(images))[:ATTACKED]]

    def nearest(classifier: Classifier) -> float:
        answers = predict(classifier, sample).argmax(1)
        outcome = evaluate(jax.random.key(0), classifier, sample, answers, "l2")
        return float(norms.median(outcome.distance))

    trials = []
    with progress("choosing k and d", len(counts) * HALVINGS, "tilt") as bar:
        for count in counts:
            k, best = max_k / 10 ** (DECADES / 2), None
            for halving in range(HALVINGS):
                tilted = build(tilt(params, layer, basis, k, count))
                lost = 1.0 * original - correct(tilted, images, labels)
                affordable = lost.mean() + caution * lost.std() / np.sqrt(len(lost)) <= loss
                best = (k, float(lost.mean()), tilted) if affordable else best
                k *= 10 ** (DECADES / 2 ** (halving + 2) * (1 if affordable else -1))
                bar.update()
            if best is not None:
                trials.append(Trial(best[0], count, best[1], (distance or nearest)(best[2])))
    if not trials:
        raise ValueError(f"no tilt of {layer!r} loses as little as {loss:.2%}; try a smaller d")
    chosen = min(trials, key=lambda trial: trial.distance)
    return Tuned(tilt(params, layer, basis, chosen.k, chosen.d), chosen.k, chosen.d, trials)
