"""One call that measures a classifier: its robust accuracy, or each image's smallest distance."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtilt.attacks import apgd, minimum_norm, pgd, square
from jaxtilt.attacks.base import Attack, Outcome, Status
from jaxtilt.attacks.driver import attack, attack_in_parts
from jaxtilt.attacks.minimum import MOST_EFFORT
from jaxtilt.checks import integer, number, one_of, tracing
from jaxtilt.classifier import Classifier, Randomized, class_count
from jaxtilt.goals import Goal, untargeted
from jaxtilt.images import Array, checked
from jaxtilt.norms import NORMS
from jaxtilt.prediction import predict

NEAREST = "minimum norm"


class _Stage(NamedTuple):
    """One attack of the cascade.

    Attributes:
        only_close: leave out the images on which no attack so far, white box or black, has closed
            half of the margin (a smaller share at a higher effort).
        resumes: start from the closest point so far.
    """

    name: str
    method: Attack
    black_box: bool = False
    only_close: bool = False
    resumes: bool = False


class AccuracyCurve(NamedTuple):
    """The robust accuracy at each ε."""

    epsilons: np.ndarray
    accuracy: np.ndarray


def evaluate(
    key: jax.Array,
    classifier: Classifier,
    images: Array,
    labels: Array | Goal,
    norm: str = "linf",
    epsilon: float | None = None,
    *,
    effort: int = 1,
    judge: Classifier | None = None,
    eight_bit: bool = False,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Outcome:
    """The worst case that the attacks find for each image. Nothing needs tuning to the model.

    With `epsilon`, a cascade of attacks runs, each on the images that the earlier ones left, and
    the robust accuracy is ``1 - outcome.success.mean()``. Without it, ``outcome.distance`` holds
    the smallest distances, from which `accuracy_curve` gives the accuracy at every ε. An image that
    is misclassified to begin with is a success at distance 0.

    Args:
        key: a JAX random key.
        classifier: the model; it may be `randomized`.
        images: uint8, or floats in [0, 1].
        labels: the true classes; or a goal, such as ``targeted(classes)``.
        norm: "l0", which counts values, "l2" or "linf".
        epsilon: the largest distance that counts, in pixel units.
        effort: about how many times the default cost to spend.
        judge: the real model, when `classifier` only stands in for it to give gradients.
        eight_bit: count only 8-bit images, which survive being saved.
        batch_size: see `attack`.
        devices: see `attack`.

    Returns:
        An `Outcome` whose steps and gradients are summed over the attacks.

    >>> brightness = lambda x: 10 * (x.mean((1, 2, 3)) - 0.5)
    >>> images = np.full((1, 4, 4, 1), 0.4)
    >>> round(float(evaluate(jax.random.key(0), brightness, images, [0], "linf").distance[0]), 3)
    0.1
    """
    options: dict[str, Any] = {"eight_bit": eight_bit, "batch_size": batch_size, "devices": devices}
    run = _run(key, classifier, images, labels, norm, epsilon, effort, judge, **options)
    return deque(run, maxlen=1)[0][1]


def stages(*arguments: Any, **options: Any) -> Iterator[tuple[str, Outcome]]:
    """`evaluate` one attack at a time: each one's name, with the outcome of all so far."""
    for name, outcome in _run(*arguments, **options):
        yield name, jax.tree.map(np.copy, outcome)


def accuracy_curve(distances: Array, epsilons: Array | None = None) -> AccuracyCurve:
    """The share of images that no perturbation of up to ε fooled, from `evaluate`'s distances.

    By default ε is 0 and every distance at which the curve steps down.

    >>> accuracy_curve(np.array([0.0, 0.5, 0.5, np.inf])).accuracy.tolist()
    [0.75, 0.25]
    """
    distances = np.asarray(distances, np.float32)
    if distances.ndim != 1 or not len(distances) or not (distances >= 0).all():
        raise ValueError("distances must be one non-negative number per image: outcome.distance")
    if epsilons is None:
        epsilons = np.union1d(np.float32(0), distances[np.isfinite(distances)])
    epsilons = np.asarray(epsilons)
    if not (epsilons >= 0).all():
        raise ValueError("epsilons must be non-negative numbers")
    found = np.sort(distances[np.isfinite(distances)])
    fooled = np.searchsorted(found, epsilons.astype(np.float32), side="right")
    return AccuracyCurve(epsilons, 1 - fooled / len(distances))


def _run(
    key: jax.Array,
    classifier: Classifier,
    images: Array,
    labels: Array | Goal,
    norm: str = "linf",
    epsilon: float | None = None,
    effort: int = 1,
    judge: Classifier | None = None,
    **options: Any,
) -> Iterator[tuple[str, Outcome]]:
    """`stages` with one outcome, which each attack updates in place."""
    if tracing():
        raise TypeError("evaluate() runs from the host; inside jit or vmap use perturb()")
    goal = labels if isinstance(labels, Goal) else untargeted(labels)
    if goal.maximize:
        raise ValueError("evaluate needs a goal that can be met, which max_loss is not")
    images, effort = np.asarray(checked(images)), integer("effort", effort, 1, MOST_EFFORT)
    one_of("norm", norm, NORMS)
    if epsilon is None:
        method = minimum_norm(norm, effort=effort)
        yield NEAREST, attack(key, method, classifier, images, goal, judge=judge, **options)
        return

    limit, actual = number("epsilon", epsilon, 0), classifier if judge is None else judge
    total, gaps, left, start = None, None, None, None
    for stage in _cascade(norm, epsilon, effort, isinstance(actual, Randomized)):
        if total is not None:
            far = total.surplus < (1 - 0.5 / effort) * gaps
            left = ~total.success & ~(far & stage.only_close)
            start = total.images if stage.resumes else None
        # A black-box attack has no use for a stand-in.
        model, real = (actual, None) if stage.black_box else (classifier, judge)
        method = stage.method.replace(enough=limit)  # type: ignore[attr-defined]
        parts = attack_in_parts(
            key, method, model, images, goal, real, where=left, start=start, **options
        )
        if total is None:
            total = Outcome.skipped(images, class_count(actual, images.shape[1:], key))
            if len(images):
                total.logits[:] = predict(actual, images, key)
                total.surplus[:] = gaps = np.asarray(jax.jit(Goal.surplus)(goal, total.logits))
        for rows, found in parts:
            total.put(rows, _merged(total.take(rows), found, method))
        key = jax.random.fold_in(key, 1)
        yield stage.name, total
        if total.success.all():
            return


def _cascade(norm: str, epsilon: float, effort: int, random: bool) -> list[_Stage]:
    """The attacks for one ε, cheapest first."""
    if norm == "l0":
        return [_Stage(NEAREST, minimum_norm(norm, effort=min(10 * effort, MOST_EFFORT)))]
    opening = [
        _Stage("APGD", apgd(epsilon, norm, restarts=effort)),
        _Stage(NEAREST, minimum_norm(norm, effort=effort)),
        _Stage("short targeted APGD", apgd(epsilon, norm, steps=10 * effort, loss="dlr")),
    ]
    if random:
        # Noise defeats a random search, but many small steps average it out.
        slow = pgd(epsilon, norm, steps=500 * effort, step_size=epsilon / 25)
        return [*opening, _Stage("slow PGD", slow)]
    # Square's last point is a trial, which differs little from its best once the squares are small.
    search = square(epsilon, norm, steps=512 * effort, area=0.4)
    targeted = apgd(epsilon, norm, steps=50, loss="dlr", restarts=2 * effort - 1)
    resumed = square(epsilon, norm, steps=4000 * effort, area=0.1)
    return [
        *opening,
        _Stage("Square", search, black_box=True),
        _Stage("targeted APGD", targeted, only_close=True),
        _Stage("Square, resumed", resumed, black_box=True, only_close=True, resumes=True),
    ]


def _merged(total: Outcome, found: Outcome, method: Attack) -> Outcome:
    """`total` with an attack's costs, its successes, and the failures that came closer.

    A failure keeps the reason that the first attack gave.
    """
    bounded = method.epsilon is not None
    won = found.success if bounded else found.distance <= method.enough
    taken = won | ((found.surplus > total.surplus) & bounded)
    reason = np.where(found.success, Status.OUT_OF_STEPS, found.status)
    reason = np.where(total.status == Status.SKIPPED, reason, total.status)
    costs = {"steps": total.steps + found.steps, "gradients": total.gradients + found.gradients}
    total.put(taken, found.take(taken))
    return replace(
        total,
        success=won,
        distance=np.where(won, found.distance, np.inf),
        status=np.where(won, found.status, reason),
        **costs,
    )
