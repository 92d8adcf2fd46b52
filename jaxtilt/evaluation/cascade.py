"""One call that measures a classifier: its robust accuracy, or each image's smallest distance."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxtilt.attacks.driver.entry import as_start, inspected_within, prepare, traced_setting
from jaxtilt.attacks.driver.masks import as_mask
from jaxtilt.attacks.driver.queries import Ledger
from jaxtilt.attacks.goals import Goal, untargeted
from jaxtilt.attacks.outcome import Outcome
from jaxtilt.attacks.protocol import MOST_EFFORT, PerImage, distance_setting
from jaxtilt.checks import integer, one_of, tracing
from jaxtilt.classifiers.access import ACCESS_NAMES, Access
from jaxtilt.classifiers.adapters import Classifier, from_probabilities
from jaxtilt.classifiers.normalisation import InputWarning, input_advice
from jaxtilt.classifiers.outputs import ProbabilitiesError
from jaxtilt.classifiers.snapshots import Snapshot, snapshot
from jaxtilt.core.images import Array, checked
from jaxtilt.core.shapes import ImagesLike, Key, LabelsLike
from jaxtilt.evaluation import gradients, saturation
from jaxtilt.evaluation.query_plans import DEFAULT_QUERIES, FEWEST_QUERIES
from jaxtilt.evaluation.running import Evaluation
from jaxtilt.norms import ConvexNorm, as_norm

SATURATING = "The classifier's outputs saturate, so the attacks steered by the logits behind them."


def evaluate(
    key: Key,
    classifier: Classifier,
    images: ImagesLike,
    labels: LabelsLike | Goal,
    norm: str = "linf",
    epsilon: float | Array | None = None,
    *,
    effort: int = 1,
    queries: int | None = None,
    access: str | None = None,
    start: Array | None = None,
    mask: Array | None = None,
    judge: Classifier | None = None,
    eight_bit: bool = False,
    batch_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Outcome:
    """The worst case that the attacks find for each image. Nothing needs tuning to the model.

    With `epsilon`, a cascade of attacks runs, each on the images that the earlier ones left, and
    the robust accuracy is ``1 - outcome.success.mean()``. Without it, ``outcome.distance`` holds
    the smallest distances, from which `accuracy_curve` gives the accuracy at every ε. An image that
    is misclassified to begin with is a success at distance 0.

    Gradients that are zero, not finite or misleading are noticed and replaced, by BPDA or by finite
    differences, and outputs that saturate by the logits behind them. ``outcome.notes`` says so.
    A model that gives only scores or labels gets attacks that need no more.

    Args:
        key: a JAX random key.
        classifier: the model, with logits or probabilities; it may be `randomized` or `external`.
        images: uint8, or floats in [0, 1].
        labels: the true classes; or a goal, such as ``targeted(classes)``.
        norm: "l0", which counts values, "l1", "l2" or "linf".
        epsilon: the largest distance that counts, in pixel units; or one for each image.
        effort: about how many times the default cost to spend.
        queries: the most images that the model is sent for each image, checks included. With
            labels, or when `access` is below gradients, it is 5,000 times `effort` by default.
        access: "gradients", "scores" or "labels", to use less than the model gives.
        start: for each image, one that already meets its goal, from which an attack on labels can
            begin. By default a target's is the nearest of `images` that the model puts there.
        mask: see `attack`. Without `epsilon` it makes a patch attack.
        judge: the real model, when `classifier` only stands in for it to give gradients.
        eight_bit: count only 8-bit images, which survive being saved.
        batch_size: see `attack`.
        devices: see `attack`.

    Returns:
        An `Outcome` whose steps, gradients and queries are summed over the attacks.

    >>> brightness = lambda x: 10 * (x.mean((1, 2, 3)) - 0.5)
    >>> images = np.full((1, 4, 4, 1), 0.4)
    >>> round(float(evaluate(jax.random.key(0), brightness, images, [0], "linf").distance[0]), 3)
    0.1
    """
    options: dict[str, Any] = {"queries": queries, "access": access, "start": start, "mask": mask}
    options |= {"eight_bit": eight_bit, "batch_size": batch_size, "devices": devices}
    evaluation = _begin(key, classifier, images, labels, norm, epsilon, effort, judge, **options)
    for _ in evaluation.run():
        pass
    return evaluation.outcome()


def stages(
    key: Key,
    classifier: Classifier,
    images: ImagesLike,
    labels: LabelsLike | Goal,
    norm: str = "linf",
    epsilon: float | Array | None = None,
    effort: int = 1,
    judge: Classifier | None = None,
    **options: Any,
) -> Iterator[tuple[str, Outcome]]:
    """`evaluate` one attack at a time: each one's name, with the outcome of all so far.

    `options` are `evaluate`'s other keywords.
    """
    evaluation = _begin(key, classifier, images, labels, norm, epsilon, effort, judge, **options)
    for name in evaluation.run():
        yield name, jax.tree.map(np.copy, evaluation.outcome())


def _begin(
    key: Key,
    classifier: Classifier,
    images: ImagesLike,
    labels: LabelsLike | Goal,
    norm: str,
    epsilon: float | Array | None,
    effort: int,
    judge: Classifier | None,
    *,
    queries: int | None = None,
    access: str | None = None,
    start: Array | None = None,
    mask: Array | None = None,
    eight_bit: bool = False,
    batch_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Evaluation:
    if tracing():
        raise TypeError("evaluate() runs from the host; inside jit or vmap use perturb()")
    goal = labels if isinstance(labels, Goal) else untargeted(labels)
    if goal.maximize:
        raise ValueError("evaluate needs a goal that can be met, which max_loss is not")
    images, effort = np.asarray(checked(images)), integer("effort", effort, 1, MOST_EFFORT)
    as_norm(norm)
    radii = None if epsilon is None else checked_radii(epsilon, norm, images)
    start, mask = as_start(start, images), as_mask(mask, images.shape)
    asked = None if access is None else Access[one_of("access", access, ACCESS_NAMES).upper()]
    ledger = Ledger.open(len(images), queries, fewest=FEWEST_QUERIES)

    setting = traced_setting(key, classifier, images, goal, judge)
    ledger.settle()
    granted = setting.classifier.access
    if asked is not None and asked > granted:
        raise ValueError(
            f"access is {access}, but the classifier gives only {granted.name.lower()}"
        )
    used = granted if asked is None else asked
    if queries is None and used < Access.GRADIENTS and (asked is not None or used == Access.LABELS):
        ledger.cap = DEFAULT_QUERIES * effort
    options = {"mask": mask, "eight_bit": eight_bit, "batch_size": batch_size, "devices": devices}
    total, real = Outcome.skipped(images, setting.real.classes), setting.real
    evaluation = Evaluation(
        setting, real, images, goal, norm, radii, effort, used, start, options, ledger, total
    )
    judged = classifier if judge is None else judge
    _inspect(evaluation, judged)
    advice = None if isinstance(labels, Goal) else input_advice(judged, images, labels, traced=real)
    if advice:
        warnings.warn(advice, InputWarning, stacklevel=3)
    return evaluation


def _inspect(evaluation: Evaluation, judged: Classifier) -> None:
    """Test the model, and give the attacks logits where it has probabilities or saturates."""
    setting, images, ledger = evaluation.setting, evaluation.images, evaluation.ledger
    logits = _logits_behind(evaluation)
    if logits is None and not evaluation.by_queries and gradients.look_sound(setting.classifier):
        evaluation.compile_first_stage()
    try:
        evaluation.setting = inspected_within(ledger, setting, judged, images)
    except ProbabilitiesError:
        judged = from_probabilities(judged)
        evaluation.real = snapshot(judged, images.shape[1:], setting.key)
        role = "classifier" if setting.judge is None else "judge"
        setting = setting._replace(**{role: evaluation.real})  # type: ignore[arg-type]
        evaluation.setting = inspected_within(ledger, setting, judged, images)
        logits = _logits_behind(evaluation, underflows=True)
    else:
        if logits is not None:
            evaluation.note(SATURATING)
    if logits is not None:
        evaluation.setting, _ = prepare(setting.key, logits, images, evaluation.goal)


def _logits_behind(evaluation: Evaluation, underflows: bool = False) -> Snapshot | None:
    goal, real = evaluation.goal, evaluation.real
    # A margin or a confidence is in the units of the model's own outputs.
    plain = goal.confidence is None and not np.any(goal.margin)
    alone = evaluation.setting.judge is None and not real.random
    unseen = evaluation.by_queries or (real.calls_back and evaluation.ledger.cap is not None)
    if unseen or not (plain and alone and len(evaluation.images)):
        return None
    return saturation.unsaturated(real, underflows)


def checked_radii(epsilon: float | Array, norm: str, images: np.ndarray) -> np.ndarray:
    """One checked ε, or one for each image."""
    setting = distance_setting("epsilon", epsilon, norm)
    radii = setting.values if isinstance(setting, PerImage) else setting
    if radii.ndim and len(radii) != len(images):
        raise ValueError(f"there are {len(images)} images, but epsilon has {len(radii)} values")
    diameter = as_norm(norm).diameter(math.prod(images.shape[1:]))
    if isinstance(as_norm(norm), ConvexNorm) and radii.max(initial=0) > np.float32(diameter):
        raise ValueError(
            f"epsilon is for pixels in [0, 1], where no two of these images are further apart than "
            f"{diameter:.3g}: write {radii.max():g} grey levels as {radii.max():g}/255"
        )
    return radii
