"""One call that measures a classifier: its robust accuracy, or each image's smallest distance."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxtilt.attacks.driver.entry import Job, inspected, prepare, traced_setting
from jaxtilt.attacks.driver.loop import Setting
from jaxtilt.attacks.goals import Goal, untargeted
from jaxtilt.attacks.outcome import Outcome, Status
from jaxtilt.attacks.protocol import MOST_EFFORT, PerImage, distance_setting
from jaxtilt.checks import integer, tracing
from jaxtilt.classifiers import prediction
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.normalisation import InputWarning, input_advice
from jaxtilt.classifiers.snapshots import Snapshot
from jaxtilt.core import budgets
from jaxtilt.core.images import Array, checked
from jaxtilt.core.shapes import (
    ImagesLike,
    Key,
    LabelsLike,
)
from jaxtilt.cpu.once import jit_once
from jaxtilt.evaluation import gradients, saturation
from jaxtilt.evaluation.plans import Gradients, Stage, Standing, plan
from jaxtilt.norms import ConvexNorm, as_norm

# An image on which this share of the gradients was zero or not finite is attacked another way.
BLIND = 0.5
COSTS = ("steps", "gradients", "blind", "queries")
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

    Args:
        key: a JAX random key.
        classifier: the model; it may be `randomized`.
        images: uint8, or floats in [0, 1].
        labels: the true classes; or a goal, such as ``targeted(classes)``.
        norm: "l0", which counts values, "l2" or "linf".
        epsilon: the largest distance that counts, in pixel units; or one for each image.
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
    options = {"eight_bit": eight_bit, "batch_size": batch_size, "devices": devices}
    evaluation = _begin(key, classifier, images, labels, norm, epsilon, effort, judge, options)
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
    evaluation = _begin(key, classifier, images, labels, norm, epsilon, effort, judge, options)
    for name in evaluation.run():
        yield name, jax.tree.map(np.copy, evaluation.outcome())


@dataclass
class _Evaluation:
    """An evaluation under way. Each attack updates `total` in place.

    Attributes:
        setting: the attacks' model, which has logits where the user's has saturating outputs.
        real: the user's model, or their judge.
        epsilon: checked, or None for the smallest distances.
    """

    setting: Setting
    real: Snapshot
    images: np.ndarray
    goal: Goal
    norm: str
    epsilon: np.ndarray | None
    effort: int
    options: dict[str, Any]
    total: Outcome

    def run(self) -> Iterator[str]:
        """Attack, and yield each attack's name once it is done."""
        model, key = self.setting.classifier, self.setting.key
        # With a judge, the user has chosen the gradients.
        if self.setting.judge is not None or not len(self.images):
            yield from self._cascade(gradients.Choice(model), np.ones(len(self.images), bool))
            return
        choice = gradients.choose(model, self.images, key)
        yield from self._cascade(choice, np.ones(len(self.images), bool))

        # The few images that were tested may have had gradients where others have none.
        blind = self.total.blind > BLIND * self.total.gradients
        if self.epsilon is not None:
            blind &= ~self.total.success
        if blind.any() and choice.passes == 1:
            second = gradients.choose(model, self.images[blind], key, blind=True)
            if second.note != choice.note:
                yield from self._cascade(second, blind, ", again")

    def outcome(self) -> Outcome:
        """`total`, with the outputs of the real model."""
        if self.setting.real is self.real:
            return self.total
        logits = prediction.predict(self.real, self.total.images)
        return replace(self.total, logits=logits, surplus=np.asarray(_surplus(self.goal, logits)))

    def _cascade(
        self, choice: gradients.Choice, rows: np.ndarray, suffix: str = ""
    ) -> Iterator[str]:
        if choice.note is not None:
            self.total = replace(self.total, notes=(*self.total.notes, choice.note))
            warnings.warn(choice.note, gradients.GradientWarning, stacklevel=4)
        gaps = None if self.epsilon is None else self._clean_surplus()
        limits = None if self.epsilon is None else np.broadcast_to(self.epsilon, len(rows))

        def standing() -> Standing:
            if gaps is None:
                return Standing(rows, np.ones(len(rows)))
            known = (gaps < 0) & np.isfinite(gaps)
            left = np.divide(self.total.surplus, gaps, out=np.ones(len(rows)), where=known)
            return Standing(rows & ~self.total.success, left)

        for stage in plan(self.norm, self.epsilon, self.effort, self._kind(choice), standing):
            for done, found in self._job(stage, choice).in_parts():
                limit = None if limits is None else limits[done]
                bounded = stage.method.epsilon is not None
                self.total.put(done, _merged(self.total.take(done), found, limit, bounded))
            yield stage.name + suffix
            if self.total.success[rows].all():
                return

    def compile_first_stage(self) -> None:
        """Let it compile while the model is tested, in the hope that its gradients are sound."""
        choice, count = gradients.Choice(self.setting.classifier), len(self.images)
        everything = Standing(np.ones(count, bool), np.ones(count))
        planned = plan(self.norm, self.epsilon, self.effort, self._kind(choice), lambda: everything)
        self._job(next(planned), choice)

    def _kind(self, choice: gradients.Choice) -> Gradients:
        own = choice.note is None and self.setting.judge is None
        return Gradients(own=own, random=self.real.random, costly=choice.passes > 1)

    def _job(self, stage: Stage, choice: gradients.Choice) -> Job:
        setting, passes = self.setting._replace(classifier=choice.model), choice.passes
        if stage.black_box:
            setting, passes = self.setting, 1
            # It has no use for a stand-in, unless the real model gives only labels.
            if self.real.access > Access.LABELS:
                setting = setting._replace(classifier=setting.real, judge=None)
        size = self.options.get("batch_size")
        if size is None:
            size = prediction.batch_size(setting.classifier, self.images)
            size = min(size, _uneven_size(len(self.images))) if stage.uneven else size
        options: dict[str, Any] = self.options | {"batch_size": math.ceil(size / passes)}
        method = stage.method
        if self.epsilon is not None:
            method = replace(method, enough=distance_setting("epsilon", self.epsilon))
        start = self.total.images if stage.resumes else None
        return Job(
            setting, method, self.images, self.goal, where=stage.rows, start=start, **options
        )

    def _clean_surplus(self) -> np.ndarray:
        """The goal's surplus on the clean images, which `total` holds until it has closer ones."""
        if not len(self.images):
            return self.total.surplus
        logits = prediction.predict(self.setting.real, self.images, self.setting.key)
        surplus, new = np.asarray(_surplus(self.goal, logits)), self.total.status == Status.SKIPPED
        self.total.logits[new], self.total.surplus[new] = logits[new], surplus[new]
        return surplus


def _uneven_size(count: int) -> int:
    share = max(count // budgets.BATCHES_IF_UNEVEN, budgets.SMALLEST_UNEVEN_BATCH.here)
    return 1 << (share.bit_length() - 1)


def _begin(
    key: Key,
    classifier: Classifier,
    images: ImagesLike,
    labels: LabelsLike | Goal,
    norm: str,
    epsilon: float | Array | None,
    effort: int,
    judge: Classifier | None,
    options: dict[str, Any],
) -> _Evaluation:
    if tracing():
        raise TypeError("evaluate() runs from the host; inside jit or vmap use perturb()")
    goal = labels if isinstance(labels, Goal) else untargeted(labels)
    if goal.maximize:
        raise ValueError("evaluate needs a goal that can be met, which max_loss is not")
    images, effort = np.asarray(checked(images)), integer("effort", effort, 1, MOST_EFFORT)
    as_norm(norm)
    radii = None if epsilon is None else _radii(epsilon, norm, images)

    setting = traced_setting(key, classifier, images, goal, judge)
    if setting.classifier.access == Access.LABELS:
        raise ValueError("the classifier gives only labels, and every attack needs scores")
    real, judged = setting.real, classifier if judge is None else judge
    total = Outcome.skipped(images, real.classes)
    evaluation = _Evaluation(setting, real, images, goal, norm, radii, effort, options, total)
    # A margin or a confidence is in the units of the model's own outputs.
    plain = goal.confidence is None and not np.any(goal.margin)
    searchable = plain and len(images) and judge is None and not real.random
    logits = saturation.unsaturated(real) if searchable else None
    if logits is None and gradients.look_sound(setting.classifier):
        evaluation.compile_first_stage()

    evaluation.setting, _ = inspected(setting, judged, images)
    advice = None if isinstance(labels, Goal) else input_advice(judged, images, labels, traced=real)
    if advice:
        warnings.warn(advice, InputWarning, stacklevel=3)
    if logits is not None:
        evaluation.setting, _ = prepare(key, logits, images, goal)
        evaluation.total = replace(total, notes=(SATURATING,))
        warnings.warn(SATURATING, gradients.GradientWarning, stacklevel=3)
    return evaluation


def _radii(epsilon: float | Array, norm: str, images: np.ndarray) -> np.ndarray:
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


_surplus = jit_once(Goal.surplus)


def _merged(total: Outcome, found: Outcome, limit: np.ndarray | None, bounded: bool) -> Outcome:
    """`total` with an attack's costs, its nearer successes, and the failures that came closer.

    A failure keeps the reason that the first attack gave.
    """
    costs = {name: getattr(total, name) + getattr(found, name) for name in COSTS}
    first = total.status == Status.SKIPPED
    if limit is None:
        taken = first | (found.distance < total.distance)
        total.put(taken, found.take(taken))
        return replace(total, **costs)
    won = found.success if bounded else found.distance <= limit
    taken = won | ((found.surplus > total.surplus) & bounded)
    reason = np.where(found.success, Status.OUT_OF_STEPS, found.status)
    reason = np.where(first, reason, total.status)
    total.put(taken, found.take(taken))
    return replace(
        total,
        success=won,
        distance=np.where(won, found.distance, np.inf),
        status=np.where(won, found.status, reason),
        **costs,
    )
