"""Testing a model's gradients on a few images, and choosing a stand-in if they mislead.

Both tests follow the gradient of the margin, from the predicted class towards its strongest rival.
A gradient is *sound* if the margin changes as it predicts. Its *reach* is the distance along it at
which a share of the margin is gone.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.classifiers import programs
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.differentiation import one_image
from jaxtilt.classifiers.snapshots import Snapshot
from jaxtilt.core.images import as_float, flatten
from jaxtilt.cpu.rewriting import in_loop
from jaxtilt.evaluation import stand_ins

SAMPLE = 4
# The steps of the first test, as the shares of the margin that they should close. A sound gradient
# is right at one of them: ReLUs bend the long ones, and rounding hides the short ones.
SHARES = (0.03, 0.003, 0.25)
# Off by this factor, a gradient is worth comparing with BPDA. Off by the next, it is of no use.
DOUBTFUL, WRONG = 1.4, 4.0
# The second test's distances, as root mean squares per value, and the share that it must close.
RADII = np.geomspace(1e-6, 1, 31, dtype=np.float32)
REACHED = 0.5
# A stand-in must reach this much sooner to be taken. Finite differences, for their cost, more so.
BETTER, MUCH_BETTER = 0.9, 0.75
GREY_LEVELS = (1, 4, 16, 64)
# Moving each value by this much breaks the ties of max-pools and ReLUs on a plain background.
JITTER = 0.5 / 255
USELESS = (
    "The classifier's gradients are of no use, and nothing that was tried in their place did "
    "better. It may be far less robust than this result says."
)


class GradientWarning(UserWarning):
    """`evaluate` could not use the classifier's own gradients."""


class Choice(NamedTuple):
    """The model to take gradients from. `note` says why it is not the model itself.

    `passes` is how many images one of its gradients gives to the model at once.
    """

    model: Snapshot
    note: str | None = None
    passes: int = 1


class _Slopes(NamedTuple):
    """At each of some points: the margin, its gradient, and the class that is predicted there."""

    margins: np.ndarray
    gradients: np.ndarray
    classes: np.ndarray


def look_sound(model: Snapshot) -> bool:
    """Whether nothing in the model's trace speaks against its gradients."""
    return model.access == Access.GRADIENTS and not stand_ins.rounds(model)


def choose(model: Snapshot, images: np.ndarray, key: jax.Array, *, blind: bool = False) -> Choice:
    """Test the gradients on some of `images`. With `blind`, they are known to be useless."""
    points, differentiable = _points(images), model.access == Access.GRADIENTS
    error = np.inf if blind or not differentiable else _error(model, points, key)
    candidates = list(_bpda(model, points, key, error > DOUBTFUL or stand_ins.rounds(model)))
    if not candidates:
        return Choice(model)

    best = Choice(model)
    reach = _reach(model, points, key) if error <= WRONG else np.inf
    for candidate in candidates:
        if (found := _reach(candidate.model, points, key)) < BETTER * reach:
            best, reach = candidate, found
    if best.model is not model:
        error = _error(best.model, points, key)
    if error <= WRONG:
        return best

    for levels in GREY_LEVELS:
        differenced = stand_ins.finite_differences(model, levels / 255)
        margin = BETTER if best.passes > 1 else MUCH_BETTER
        if (found := _reach(differenced, points, key)) < margin * reach:
            note = _note(f"finite differences of {levels}/255, which is slow")
            best, reach = Choice(differenced, note, stand_ins.CELLS_AT_ONCE), found
        elif best.passes > 1:
            break
    if np.isfinite(reach):
        return best
    return Choice(model if differentiable else candidates[0].model, USELESS)


def _bpda(model: Snapshot, points: np.ndarray, key: jax.Array, straight: bool) -> Iterator[Choice]:
    if straight:
        note = _note("straight-through gradients, which pass over rounding and custom derivatives")
        yield Choice(stand_ins.straight_through(model), note)
    if (skipping := stand_ins.without_preprocessing(model, points, key)) is not None:
        yield Choice(skipping, _note("gradients that treat its preprocessing as the identity"))


def _note(remedy: str) -> str:
    return (
        "The classifier's gradients are missing, zero, not finite or misleading, so the attacks "
        f"used {remedy}. Every success was judged on the classifier itself."
    )


def _points(images: np.ndarray) -> np.ndarray:
    sample = np.asarray(as_float(images[np.linspace(0, len(images) - 1, SAMPLE).astype(int)]))
    jitter = np.random.default_rng(0).uniform(0, JITTER, sample.shape).astype(np.float32)
    return sample + np.where(sample < 0.5, jitter, -jitter)


def _error(model: Snapshot, points: np.ndarray, key: jax.Array) -> float:
    """The factor by which the gradient's best prediction is off, for the median image."""
    here = _Slopes(*jax.device_get(_slopes(model, key, points, np.full(SAMPLE, -1, np.int32))))
    errors = np.full(SAMPLE, np.inf)
    with np.errstate(all="ignore"):
        directions = _directions(here.gradients, points)
        distances = -here.margins / _dot(here.gradients, directions)
        for share in SHARES:
            moved = _moved(points, share * distances, directions)
            gains = np.asarray(_slopes(model, key, moved, here.classes)[0]) - here.margins
            ratios = gains / _dot(here.gradients, moved - points)
            errors = np.fmin(errors, np.where(ratios > 0, np.maximum(ratios, 1 / ratios), np.inf))
            if np.median(errors) <= DOUBTFUL:
                break
    return float(np.median(errors))


def _reach(model: Snapshot, points: np.ndarray, key: jax.Array) -> float:
    """The geometric mean over the images, one that is never reached counting as very far."""
    here = _Slopes(*jax.device_get(_slopes(model, key, points, np.full(SAMPLE, -1, np.int32))))
    with np.errstate(all="ignore"):
        directions = _directions(np.nan_to_num(here.gradients, posinf=0, neginf=0), points)
    radii, goal = RADII * np.sqrt(points[0].size), (1 - REACHED) * here.margins
    reach, before = np.full(SAMPLE, np.inf), here.margins
    for near, far in itertools.pairwise([0, *radii]):
        moved = _moved(points, np.full(SAMPLE, far), directions)
        margins = np.asarray(_margins(model, key, moved, here.classes))
        new = (margins > goal) & np.isinf(reach)
        reach[new] = near + (far - near) * (goal - before)[new] / (margins - before)[new]
        before = margins
        if np.isfinite(reach).all():
            break
    if np.isinf(reach).all():
        return np.inf
    return float(np.exp(np.log(np.clip(reach, radii[0], 2 * radii[-1])).mean()))


def _directions(gradients: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Unit vectors, without the push on values that are about at their bound."""
    room = np.where(gradients > 0, 1 - points, points)
    free = np.where(room > JITTER, gradients, 0).astype(np.float64)
    return np.nan_to_num(free.T / np.sqrt(_dot(free, free))).T


def _moved(points: np.ndarray, distances: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.clip(points + np.nan_to_num(directions.T * distances).T, 0, 1).astype(np.float32)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (flatten(first).astype(np.float64) * flatten(second)).sum(1)


def _margin(
    model: Snapshot, key: jax.Array, image: jax.Array, predicted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """How far the strongest rival is from `predicted`, where -1 stands for the argmax."""
    logits = one_image(model, image, key if model.random else None, None)
    predicted = jnp.where(predicted < 0, logits.argmax().astype(jnp.int32), predicted)
    rivals = jnp.where(jnp.arange(len(logits)) == predicted, -jnp.inf, logits)
    return rivals.max() - logits[predicted], predicted


@partial(programs.jit, runs="briefly")
def _margins(model: Snapshot, key: jax.Array, images: jax.Array, classes: jax.Array) -> jax.Array:
    return jax.vmap(_margin, (None, None, 0, 0))(model, key, images, classes)[0]


@partial(programs.jit, runs="briefly")
def _slopes(
    model: Snapshot, key: jax.Array, images: jax.Array, classes: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    slope = jax.vmap(jax.value_and_grad(_margin, 2, has_aux=True), (None, None, 0, 0))
    (margins, classes), gradients = in_loop(slope, model, key, images, classes)
    return margins, gradients, classes
