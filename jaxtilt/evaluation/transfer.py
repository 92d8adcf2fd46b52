"""Transfer: images that are built on surrogates, and shown to a victim only for the verdict."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxtilt.attacks import Attack, adaptive_warp, bsr, di_fgsm, mi_fgsm
from jaxtilt.attacks.driver.entry import Job, inspected, traced_setting
from jaxtilt.attacks.driver.loop import Setting
from jaxtilt.attacks.driver.queries import Ledger
from jaxtilt.attacks.driver.verdict import VERDICT_DRAWS
from jaxtilt.attacks.ensembles import ensemble
from jaxtilt.attacks.goals import Goal, max_loss, untargeted
from jaxtilt.attacks.outcome import Outcome, Status
from jaxtilt.attacks.protocol import Distance
from jaxtilt.checks import one_of, tracing
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.adapters import Classifier, as_classifier, from_probabilities
from jaxtilt.classifiers.normalisation import InputWarning, input_advice
from jaxtilt.classifiers.outputs import ProbabilitiesError, are_finite, check_finite
from jaxtilt.classifiers.prediction import predict
from jaxtilt.classifiers.snapshots import Snapshot, is_random, snapshot
from jaxtilt.core.images import Array, as_float, checked, to_uint8
from jaxtilt.core.shapes import ImagesLike, Key, LabelsLike
from jaxtilt.cpu.once import jit_once
from jaxtilt.evaluation import saturation
from jaxtilt.evaluation.cascade import checked_radii
from jaxtilt.norms import as_convex_norm, distance

# From ε and the name of a norm, a bounded attack.
Method = Callable[[Any, str], Attack]

METHODS: dict[str, Method] = {
    method.__name__: method for method in (adaptive_warp, mi_fgsm, di_fgsm, bsr)
}
# An imported victim that gets more than this share wrong has its normalisation checked.
SUSPECT_ERRORS = 0.2


def transfer(
    key: Key,
    surrogates: Classifier | Sequence[Classifier],
    victim: Classifier,
    images: ImagesLike,
    labels: LabelsLike | Goal,
    norm: str = "linf",
    epsilon: Distance | None = None,
    *,
    method: str | Method = "adaptive_warp",
    eight_bit: bool = False,
    mask: Array | None = None,
    batch_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Outcome:
    """Build adversarial images on surrogates, and ask the victim only whether they fool it.

    The victim is sent each clean image, and then the final one. An image that it gets wrong to
    begin with is a success at distance 0. The others go as far past the surrogates' boundary as ε
    allows. Several surrogates count alike, whatever the scale of their logits. As in `evaluate`, an
    imported model that does better with another normalisation draws a warning.

    Args:
        key: a JAX random key.
        surrogates: one classifier with gradients, or a list of them.
        victim: any classifier with the same classes, also an `external` that gives only labels. A
            `randomized` one is asked 15 times about each image, and the majority decides.
        images: uint8, or floats in [0, 1].
        labels: the true classes; or a goal, such as ``targeted(classes)``.
        norm: any but "l0".
        epsilon: the radius, in pixel units; or one for each image. Only `mask` can replace it.
        method: "adaptive_warp", "mi_fgsm", "di_fgsm" or "bsr"; or a function from ε and the norm
            to an attack, such as ``partial(attacks.adaptive_warp, steps=100)``.
        eight_bit, mask, batch_size, devices: see `attack`.

    Returns:
        An `Outcome` with the victim's verdicts, logits and queries, and the surrogates' steps and
        gradients. The status is ``NOT_CONFIRMED`` where only the surrogates were fooled.

    >>> surrogate = lambda x: 10 * (x.mean((1, 2, 3)) - 0.5)
    >>> victim = lambda x: x.mean((1, 2, 3)) - 0.55
    >>> images = np.full((1, 4, 4, 1), 0.48)
    >>> outcome = transfer(jax.random.key(0), surrogate, victim, images, [0], "linf", 0.1)
    >>> outcome.success.tolist(), outcome.queries.tolist()
    ([True], [2])
    """
    if tracing():
        raise TypeError("transfer() drives its attack from the host; call it outside jit and vmap")
    goal = labels if isinstance(labels, Goal) else untargeted(labels)
    if goal.maximize:
        raise ValueError("transfer needs a goal that can be met, which max_loss is not")
    images, victim = np.asarray(checked(images)), as_classifier(victim)
    members = surrogates if isinstance(surrogates, Sequence) else [surrogates]
    if epsilon is None:
        if mask is None:
            raise TypeError("transfer() needs an epsilon, or a mask for a patch attack")
        epsilon = as_convex_norm(norm).diameter(math.prod(images.shape[1:]))
    attack = bounded(method, checked_radii(epsilon, norm, images), norm)
    options = {"eight_bit": eight_bit, "mask": mask, "batch_size": batch_size, "devices": devices}
    # Whatever is wrong with the arguments shows here, before the victim is asked anything.
    builder = Builder(key, members, images, goal, attack, **options)
    if not len(images):
        return Outcome.skipped(images, builder.classes)
    for surrogate in members:
        _warn_of_input("A surrogate", surrogate, images, labels)

    ledger = Ledger.open(len(images), None)
    clean_key, final_key = jax.random.split(key) if is_random(victim) else (key, key)
    clean = verdict(clean_key, victim, images, goal, builder.classes)
    check_finite(np.asarray(are_finite(clean.logits)))
    if goal.confidence is not None or np.any(goal.margin):
        _check_gives_scores(victim, images, key)
    ledger.spent += clean.draws
    ledger.settle()
    if clean.success.mean() > SUSPECT_ERRORS:
        _warn_of_input("The victim", victim, images, labels)

    wanted = clean.share < 1
    outcome = builder.build(wanted)
    outcome = replace(outcome, logits=clean.logits, surplus=clean.surplus, success=~wanted)
    outcome.distance[~wanted], outcome.status[~wanted] = 0, Status.ALREADY_MET
    if wanted.any():
        built, own_goal = outcome.take(wanted), jax.tree.map(lambda x: x[wanted], goal)
        final = verdict(final_key, victim, built.images, own_goal, builder.classes)
        lengths = _distances(built.images, images[wanted], norm, eight_bit)
        outcome.put(wanted, _judged(built, final, lengths))
    return replace(outcome, queries=(ledger.spent + wanted * clean.draws).astype(np.int32))


def bounded(method: str | Method, epsilon: Distance, norm: str) -> Attack:
    """The attack that `transfer`'s arguments of these names describe."""
    if isinstance(method, str):
        method = METHODS[one_of("method", method, METHODS)]
    if not callable(method):
        raise TypeError(
            "method must be a name, or a function of epsilon and the norm, such as attacks.bsr or "
            "partial(attacks.bsr, copies=5)"
        )
    attack = method(epsilon, norm)
    if not isinstance(attack, Attack) or attack.epsilon is None or attack.norm != norm:
        raise ValueError(f"method must return an attack that stays within epsilon in {norm}")
    return attack


class Builder:
    """The attacker's half of `transfer`. It checks its arguments and starts compiling at once.

    `options` are `attack`'s.
    """

    def __init__(
        self,
        key: Key,
        surrogates: Sequence[Classifier],
        images: np.ndarray,
        goal: Goal,
        method: Attack,
        **options: Any,
    ) -> None:
        # An image that a surrogate gets wrong may still be right for the victim, so none is spared.
        goal = max_loss(goal.classes, targeted=goal.targeted)
        if not surrogates:
            raise ValueError("transfer needs at least one surrogate")
        settings = [_with_gradients(key, surrogate, images, goal) for surrogate in surrogates]
        classes = sorted({setting.classifier.classes for setting in settings})
        if len(classes) > 1:
            raise ValueError(f"the surrogates differ in their numbers of classes: {classes}")
        self._work, self._options, self.classes = (method, images, goal), options, classes[0]

        def joint(members: list[Snapshot]) -> Setting:
            return traced_setting(key, ensemble(members), images, goal, None)

        # Its programs compile while the surrogates are inspected, which seldom changes them.
        Job(joint([setting.classifier for setting in settings]), *self._work, **options)
        self._setting = joint(list(map(partial(_with_logits, images), settings, surrogates)))

    def build(self, where: Array | None = None) -> Outcome:
        """The attack's outcome on the surrogates, for the images `where` says."""
        outcome = Outcome.skipped(self._work[1], self.classes)
        for rows, part in Job(self._setting, *self._work, where=where, **self._options).in_parts():
            outcome.put(rows, part)
        return outcome


class Verdict(NamedTuple):
    """What a victim makes of some images.

    Attributes:
        share: of the draws that meet the goal.
        logits, surplus: for the mean of the draws.
        draws: how often it was sent each image.
    """

    share: Float[np.ndarray, " batch"]
    logits: Float[np.ndarray, "batch classes"]
    surplus: Float[np.ndarray, " batch"]
    draws: int

    @property
    def success(self) -> Bool[np.ndarray, " batch"]:
        """Whether most draws meet the goal."""
        return self.share > 0.5


def verdict(key: Key, victim: Classifier, images: np.ndarray, goal: Goal, classes: int) -> Verdict:
    """Send each image to the victim once, or `VERDICT_DRAWS` times if it is randomised."""
    keys = jax.random.split(key, VERDICT_DRAWS) if is_random(victim) else [None]
    draws = np.stack([predict(victim, images, own) for own in keys])
    if draws.shape[-1] != classes:
        raise ValueError(f"the victim has {draws.shape[-1]} classes, but the surrogates {classes}")
    share, logits, surplus = map(np.array, _summary(goal, draws))
    return Verdict(share, logits, surplus, len(draws))


@jit_once
def _summary(goal: Goal, draws: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return goal.met(draws).mean(0), draws.mean(0), goal.surplus(draws.mean(0))


def _with_gradients(key: Key, surrogate: Classifier, images: np.ndarray, goal: Goal) -> Setting:
    setting = traced_setting(key, surrogate, images, goal, None)
    if setting.classifier.access < Access.GRADIENTS:
        raise TypeError(
            "a surrogate needs gradients, but this one runs outside JAX; give external() a vjp, "
            "or see that the surrogates come before the victim"
        )
    return setting


def _with_logits(images: np.ndarray, setting: Setting, surrogate: Classifier) -> Snapshot:
    """The inspected surrogate, without a last softmax or whatever else saturates its outputs."""
    model, underflows = setting.classifier, False
    try:
        inspected(setting, surrogate, images)
    except ProbabilitiesError:
        model = snapshot(from_probabilities(surrogate), images.shape[1:], setting.key)
        underflows = True
    return (None if model.random else saturation.unsaturated(model, underflows)) or model


def _warn_of_input(
    role: str, model: Classifier, images: np.ndarray, labels: LabelsLike | Goal
) -> None:
    if not isinstance(labels, Goal) and (advice := input_advice(model, images, labels)):
        warnings.warn(f"{role}: {advice}", InputWarning, stacklevel=3)


def _check_gives_scores(victim: Classifier, images: np.ndarray, key: Key) -> None:
    if snapshot(victim, images.shape[1:], key, derivatives=False).access == Access.LABELS:
        raise ValueError("the victim gives only labels, so it shows no margin or confidence")


def _distances(built: np.ndarray, clean: np.ndarray, norm: str, eight_bit: bool) -> np.ndarray:
    """Between 8-bit images they are counted in whole levels, so that 8/255 comes out as 8/255."""
    if not eight_bit:
        return np.asarray(distance(built, clean, norm))
    levels = to_uint8(np.abs(built - as_float(clean)))
    return np.asarray(distance(levels, np.zeros_like(levels), norm))


def _judged(built: Outcome, final: Verdict, lengths: np.ndarray) -> Outcome:
    """The surrogates' outcome with the victim's verdict. A failure keeps its reason."""
    reason = np.where(built.status == Status.SUCCESS, Status.NOT_CONFIRMED, built.status)
    return replace(
        built,
        success=final.success,
        distance=np.where(final.success, lengths, np.inf),
        status=np.where(final.success, Status.SUCCESS, reason),
        logits=final.logits,
        surplus=final.surplus,
    )
