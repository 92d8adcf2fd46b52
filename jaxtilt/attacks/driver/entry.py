"""The two ways to run an attack: `attack` from the host, and `perturb` inside a trace."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.attacks.driver import host, loop, verdict
from jaxtilt.attacks.driver.loop import RUNNING, Setting
from jaxtilt.attacks.driver.masks import as_mask
from jaxtilt.attacks.driver.queries import Counts, Ledger
from jaxtilt.attacks.goals import Goal
from jaxtilt.attacks.outcome import Outcome, Status
from jaxtilt.attacks.protocol import Attack, PerImage
from jaxtilt.checks import check_key, static_integer, traced, tracing
from jaxtilt.classifiers import prediction, programs
from jaxtilt.classifiers.access import Access
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.outputs import PROBABILITIES, ProbabilitiesError, check_finite
from jaxtilt.classifiers.snapshots import snapshot
from jaxtilt.core.batching import chunk_size
from jaxtilt.core.devices import data_mesh
from jaxtilt.core.images import Array, as_float, checked
from jaxtilt.core.labels import check_classes
from jaxtilt.core.pixel_range import on_grid
from jaxtilt.core.shapes import (
    Count,
    Images,
    ImagesLike,
    Key,
)

MIXES_BATCH = (
    "the classifier mixes the images of a batch, as BatchNorm does in training mode; "
    "put it in evaluation mode"
)


def attack(
    key: Key,
    method: Attack,
    classifier: Classifier,
    images: ImagesLike,
    goal: Goal,
    *,
    judge: Classifier | None = None,
    eight_bit: bool = False,
    where: Array | None = None,
    start: Array | None = None,
    mask: Array | None = None,
    queries: int | None = None,
    batch_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Outcome:
    """Attack any number of images on all devices, in bounded memory, with a progress bar.

    Args:
        key: a JAX random key. Image i draws from the key and i alone.
        method: an attack from `jaxtilt.attacks`.
        classifier: the model that the attack queries and differentiates.
        images: uint8, or floats in [0, 1].
        goal: from `untargeted`, `targeted` or `max_loss`.
        judge: the model that decides success, at every step and at the end, when `classifier`
            only stands in for it.
        eight_bit: try and return only 8-bit images, so that a success survives being saved.
            `images` must be 8-bit too, as uint8 or as floats.
        where: true for the images to attack. The others come back unchanged, as ``SKIPPED``.
        start: the first point to try for each image, such as another attack's result, in place of
            the attack's own. It is brought within ε first.
        mask: true for the values that may change: for each channel, pixel or value, of all images
            or of each. The others come back bit for bit.
        queries: the most images that the model, or its judge, is sent for each image, checks
            included. The attack's steps are cut to fit.
        batch_size: images per model call and device; by default chosen from the model's size.
        devices: the devices to use; by default all, on all hosts.

    Returns:
        An `Outcome` of NumPy arrays.
    """
    if tracing():
        raise TypeError("attack() drives the work from the host; inside jit or vmap use perturb()")
    images = np.asarray(checked(images))
    ledger = Ledger.open(len(images), queries)
    setting = traced_setting(key, classifier, images, goal, judge)
    ledger.settle()
    options: dict[str, Any] = {"eight_bit": eight_bit, "batch_size": batch_size, "devices": devices}
    options |= {"where": where, "start": start, "mask": mask}
    if setting.classifier.access == Access.GRADIENTS:
        # Its programs compile while the model is inspected.
        Job(setting, method, images, goal, allowance=ledger.left, **options)
    setting = inspected_within(ledger, setting, classifier if judge is None else judge, images)
    outcome = Outcome.skipped(images, setting.real.classes)
    job = Job(setting, method, images, goal, allowance=ledger.left, **options)
    job.check_affordable(queries)
    for rows, part in job.in_parts():
        outcome.put(rows, part)
    ledger.spent += outcome.queries
    return replace(outcome, queries=ledger.closed())


class Job:
    """`attack` in a setting. Its programs compile in the background from the moment it is made.

    `allowance` holds the queries that each image has left. One that cannot afford a step is left
    out.
    """

    def __init__(
        self,
        setting: Setting,
        method: Attack,
        images: np.ndarray,
        goal: Goal,
        *,
        eight_bit: bool = False,
        where: Array | None = None,
        start: Array | None = None,
        mask: Array | None = None,
        allowance: Counts | None = None,
        batch_size: int | None = None,
        devices: Sequence[jax.Device] | None = None,
    ) -> None:
        setting = _with_method(setting, method, images, goal, eight_bit)
        wanted = np.asarray(_chosen(where, images))
        start = as_start(start, images)
        slots = _slots(batch_size, prediction.batch_size(setting.classifier, images))
        self._too_poor = False
        if allowance is not None:
            steps = _affordable_steps(setting, goal, allowance)
            setting = setting._replace(
                method=replace(setting.method, steps=PerImage(steps, "steps"))
            )
            self._too_poor, wanted = (wanted & (steps < 1)).any(), wanted & (steps >= 1)
            if setting.classifier.calls_back and setting.classifier.access == Access.GRADIENTS:
                # Padding cannot be kept out of a batch that is differentiated.
                slots = 1
        masks = as_mask(None if mask is None else np.asarray(mask), images.shape)
        given = host.Tables(images, goal, start, None if masks is None else np.asarray(masks))
        self._work, self._programs = (setting, given, np.flatnonzero(wanted)), None
        if count := int(wanted.sum()):
            self._programs = host.begin_compiling(setting, given, count, slots, data_mesh(devices))

    def check_affordable(self, cap: int | None) -> None:
        """Refuse a cap that leaves an image no step."""
        if self._too_poor:
            raise ValueError(
                f"queries={cap} leaves nothing for the attack: the clean image and the verdict "
                "count too"
            )

    def in_parts(self) -> Iterator[host.Part]:
        """Some rows and their outcome at a time."""
        if self._programs is not None:
            yield from host.run(self._programs, *self._work)


def perturb(
    key: Key,
    method: Attack,
    classifier: Classifier,
    images: ImagesLike,
    goal: Goal,
    *,
    judge: Classifier | None = None,
    eight_bit: bool = False,
    where: Array | None = None,
    mask: Array | None = None,
    batch_size: int | None = None,
) -> Outcome:
    """`attack` as one traceable computation, for use inside ``jit``, ``vmap`` or ``pmap``.

    With `max_loss`, all images form one batch unless `batch_size` is given, as in the training
    step that follows. No gradient flows through the result. What cannot raise an error inside a
    trace, such as pixels outside [0, 1], is flagged in ``Outcome.status``, and those images come
    back unchanged.
    """
    images = as_float(checked(images))
    setting, status = prepare(key, classifier, images, goal, judge=judge)
    setting = _with_method(setting, method, images, goal, eight_bit)
    if not len(images):
        return Outcome.skipped(np.zeros(images.shape, np.float32), setting.real.classes)
    status = jnp.where(_chosen(where, images), status, Status.SKIPPED).astype(jnp.int32)
    slots = len(images)
    if not goal.maximize:
        slots = prediction.batch_size(setting.classifier, images) * jax.device_count()
    slots = _slots(batch_size, slots)
    fixed = goal.maximize and tracing() and not traced(method.steps) and slots >= len(images)
    times, masks = int(method.steps) if fixed else None, as_mask(mask, images.shape)
    outcome = _perturb(slots, times, setting, images, goal, status, masks)
    if not traced(outcome):
        check_finite(np.asarray(outcome.status) != Status.INVALID_LOGITS)
    return outcome


def prepare(
    key: Key,
    classifier: Classifier,
    images: ImagesLike,
    goal: Goal,
    *,
    judge: Classifier | None = None,
) -> tuple[Setting, Count | int]:
    """Check the arguments, and trace and inspect the model, once for any number of attacks.

    Returns a setting that has no method yet, and the status in which all examples start.
    """
    setting = traced_setting(key, classifier, images, goal, judge)
    if _training(goal):
        return setting, RUNNING
    return inspected(setting, classifier if judge is None else judge, images)


def traced_setting(
    key: Key, classifier: Classifier, images: ImagesLike, goal: Goal, judge: Classifier | None
) -> Setting:
    """The first half of `prepare`, which is all that compiling needs."""
    check_key(key)
    if not isinstance(goal, Goal):
        raise TypeError("goal must come from untargeted(labels), targeted(classes) or max_loss()")
    if goal.classes.shape != (len(images),):
        raise ValueError(f"there are {len(images)} images but {goal.classes.size} goal classes")

    shape = images.shape[1:]
    setting = Setting(
        key=key,
        method=None,  # type: ignore[arg-type]
        classifier=snapshot(classifier, shape, key, exact=not _training(goal)),
        judge=None if judge is None else snapshot(judge, shape, key, derivatives=False),
        noise=np.float32(0),  # type: ignore[arg-type]
    )
    check_classes(goal.classes, setting.real.classes, "targets" if goal.targeted else "labels")
    if setting.classifier.classes != setting.real.classes:
        raise ValueError(
            f"the classifier has {setting.classifier.classes} classes, "
            f"but its judge has {setting.real.classes}"
        )
    return setting


def inspected(
    setting: Setting, real: Classifier, images: ImagesLike
) -> tuple[Setting, Count | int]:
    """The second half of `prepare`: try the model that decides success on a few images."""
    if not len(images) or setting.real.access == Access.LABELS:
        return setting, RUNNING
    key, count = setting.key, verdict.INSPECTED
    together = snapshot(real, images.shape[1:], key, count=count, derivatives=False)
    found = verdict.inspect(setting.real, together, key, images[np.arange(count) % len(images)])
    if not traced(found):
        found = jax.device_get(found)
        if found.mixes_batch:
            raise ValueError(MIXES_BATCH)
        if found.probabilities:
            raise ProbabilitiesError(PROBABILITIES)
        return setting._replace(noise=found.noise), RUNNING
    faults = [Status.MIXES_BATCH, Status.RETURNS_PROBABILITIES]
    status = jnp.select([found.mixes_batch, found.probabilities], faults, RUNNING)
    return setting._replace(noise=found.noise), status


def inspected_within(
    ledger: Ledger, setting: Setting, real: Classifier, images: np.ndarray
) -> Setting:
    """`inspected`, charged to the ledger. Under a tight cap the model is taken on trust."""
    if setting.real.calls_back:
        if setting.real.access == Access.LABELS or not ledger.affords(verdict.INSPECTION_QUERIES):
            return setting
        ledger.share(verdict.INSPECTION_QUERIES - verdict.INSPECTED * setting.real.random)
    return inspected(setting, real, images)[0]


def as_start(start: Array | None, images: np.ndarray) -> np.ndarray | None:
    """`start`, checked against the images."""
    start = None if start is None else np.asarray(checked(start, "start"))
    if start is not None and start.shape != images.shape:
        raise ValueError(f"start has shape {start.shape}, but images have shape {images.shape}")
    return start


def _affordable_steps(setting: Setting, goal: Goal, allowance: Counts) -> Counts:
    spare = allowance - setting.queries_at_start - setting.queries_at_finish(goal)
    steps, cost = np.asarray(setting.method.steps), setting.queries_per_step(goal)
    steps = np.minimum(steps, spare // cost) if cost else np.where(spare < 0, 0, steps)
    return steps.astype(np.int32)


def _training(goal: Goal) -> bool:
    """Adversarial training attacks at every step, and needs speed more than a verdict."""
    return goal.maximize and tracing()


def _with_method(
    setting: Setting, method: Attack, images: ImagesLike, goal: Goal, eight_bit: bool
) -> Setting:
    if not isinstance(method, Attack):
        raise TypeError("method must be an attack, such as jaxtilt.attacks.confidence_ascent()")
    if goal.maximize and method.epsilon is None:
        raise ValueError("max_loss needs an attack with an epsilon, or the loss has no maximum")
    if eight_bit and not traced(images) and not _on_grid(np.asarray(images)):
        raise ValueError("eight_bit needs 8-bit images; round them with jaxtilt.to_uint8 first")
    for leaf in jax.tree.leaves(method, is_leaf=lambda leaf: isinstance(leaf, PerImage)):
        if isinstance(leaf, PerImage) and len(leaf.values) != len(images):
            raise ValueError(
                f"there are {len(images)} images, but {leaf.name} has {len(leaf.values)} values"
            )
    return setting._replace(method=replace(method, eight_bit=True) if eight_bit else method)


def _on_grid(images: np.ndarray) -> bool:
    if images.dtype == np.uint8:
        return True
    return all(map(on_grid, np.array_split(images, len(images) // chunk_size(images) + 1)))


def _chosen(where: Array | None, images: ImagesLike) -> Array:
    if where is None:
        return np.ones(len(images), bool)
    where = where if traced(where) else np.asarray(where)
    if where.dtype != bool or where.shape != (len(images),):
        raise ValueError(f"where must be {len(images)} booleans, one per image")
    return where


def _slots(batch_size: int | None, default: int) -> int:
    return default if batch_size is None else static_integer("batch_size", batch_size, 1)


@partial(programs.jit, static_argnums=(0, 1))
def _perturb(
    slots: int,
    times: int | None,
    setting: Setting,
    images: Images,
    goal: Goal,
    status: jax.Array,
    masks: jax.Array | None,
) -> Outcome:
    setting, images, goal = jax.lax.stop_gradient((setting, images, goal))
    numbers = jnp.arange(len(images), dtype=jnp.int32)
    examples, searches = loop.start(setting, numbers, images, goal, status, None, masks, slots)
    if times is None:
        searches = loop.run(setting, examples, searches, slots, np.iinfo(np.int32).max)
    else:
        searches = loop.repeat(setting, examples, searches, slots, times)
    return loop.finish(setting, examples, searches, slots)
