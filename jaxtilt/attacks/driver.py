"""The two ways to run an attack: `attack` from the host, and `perturb` inside a trace."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt import prediction
from jaxtilt.attacks import grid, judging, search, tables
from jaxtilt.attacks.base import Attack, Outcome, Status
from jaxtilt.attacks.search import RUNNING, Setting
from jaxtilt.batching import chunk_size
from jaxtilt.checks import static_integer, traced, tracing
from jaxtilt.classifier import PROBABILITIES, Classifier, as_classifier, class_count
from jaxtilt.devices import data_mesh
from jaxtilt.goals import Goal, check_classes
from jaxtilt.images import Array, as_float, checked

MIXES_BATCH = (
    "the classifier mixes the images of a batch, as BatchNorm does in training mode; "
    "put it in evaluation mode"
)


def attack(
    key: jax.Array,
    method: Attack,
    classifier: Classifier,
    images: Array,
    goal: Goal,
    *,
    judge: Classifier | None = None,
    eight_bit: bool = False,
    where: Array | None = None,
    start: Array | None = None,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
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
        where: a mask of the images to attack. The others come back unchanged, as ``SKIPPED``.
        start: the first point to try for each image, such as another attack's result, in place of
            the attack's own. It is brought within ε first.
        batch_size: images per model call and device; by default chosen from the model's size.
        devices: the devices to use; by default all, on all hosts.

    Returns:
        An `Outcome` of NumPy arrays.
    """
    if tracing():
        raise TypeError("attack() drives the work from the host; inside jit or vmap use perturb()")
    images = np.asarray(checked(images))
    parts = attack_in_parts(
        key, method, classifier, images, goal, judge, eight_bit, where, start, batch_size, devices
    )
    outcome = Outcome.skipped(images, class_count(classifier, images.shape[1:], key))
    for rows, part in parts:
        outcome.put(rows, part)
    return outcome


def attack_in_parts(
    key: jax.Array,
    method: Attack,
    classifier: Classifier,
    images: np.ndarray,
    goal: Goal,
    judge: Classifier | None = None,
    eight_bit: bool = False,
    where: Array | None = None,
    start: Array | None = None,
    batch_size: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Iterator[tables.Part]:
    """`attack` on checked images, as some rows and their outcome at a time."""
    setting, _ = _prepare(key, method, classifier, images, goal, judge, eight_bit)
    wanted = np.flatnonzero(_mask(where, images))
    start = None if start is None else np.asarray(checked(start, "start"))
    if start is not None and start.shape != images.shape:
        raise ValueError(f"start has shape {start.shape}, but images have shape {images.shape}")
    slots = _slots(batch_size, prediction.batch_size(setting.classifier, images))
    return tables.run(setting, images, goal, start, wanted, slots, data_mesh(devices))


def perturb(
    key: jax.Array,
    method: Attack,
    classifier: Classifier,
    images: Array,
    goal: Goal,
    *,
    judge: Classifier | None = None,
    eight_bit: bool = False,
    where: Array | None = None,
    batch_size: int | None = None,
) -> Outcome:
    """`attack` as one traceable computation, for use inside ``jit``, ``vmap`` or ``pmap``.

    With `max_loss`, all images form one batch unless `batch_size` is given, as in the training
    step that follows. No gradient flows through the result. What cannot raise an error inside a
    trace, such as pixels outside [0, 1], is flagged in ``Outcome.status``, and those images come
    back unchanged.
    """
    images = as_float(checked(images))
    setting, status = _prepare(key, method, classifier, images, goal, judge, eight_bit)
    if not len(images):
        classes = class_count(classifier, images.shape[1:], key)
        return Outcome.skipped(np.zeros(images.shape, np.float32), classes)
    status = jnp.where(_mask(where, images), status, Status.SKIPPED).astype(jnp.int32)
    slots = len(images)
    if not goal.maximize:
        slots = prediction.batch_size(setting.classifier, images) * jax.device_count()
    slots = _slots(batch_size, slots)
    fixed = goal.maximize and tracing() and not traced(method.steps) and slots >= len(images)
    return _perturb(slots, int(method.steps) if fixed else None, setting, images, goal, status)


def _prepare(
    key: Any,
    method: Attack,
    classifier: Classifier,
    images: Any,
    goal: Goal,
    judge: Any,
    eight_bit: bool,
) -> tuple[Setting, Any]:
    """Check the arguments and the model. Returns the status in which all examples start."""
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX random key such as jax.random.key(0), not {key!r}")
    if not isinstance(method, Attack):
        raise TypeError("method must be an attack, such as jaxtilt.attacks.confidence_ascent()")
    if not isinstance(goal, Goal):
        raise TypeError("goal must come from untargeted(labels), targeted(classes) or max_loss()")
    if goal.classes.shape != (len(images),):
        raise ValueError(f"there are {len(images)} images but {goal.classes.size} goal classes")
    if goal.maximize and method.epsilon is None:
        raise ValueError("max_loss needs an attack with an epsilon, or the loss has no maximum")
    if eight_bit:
        method = method.replace(eight_bit=True)  # type: ignore[attr-defined]
        if not traced(images) and images.dtype != np.uint8 and not _on_grid(np.asarray(images)):
            raise ValueError("eight_bit needs 8-bit images; round them with jaxtilt.to_uint8 first")
    judge = None if judge is None else as_classifier(judge)
    setting = Setting(key, method, as_classifier(classifier), judge, np.float32(0))  # type: ignore[arg-type]
    classes = class_count(setting.classifier, images.shape[1:], setting.key)
    check_classes(goal.classes, classes, "targets" if goal.targeted else "labels")
    # Adversarial training calls this at every step, and needs no verdict.
    if not len(images) or (goal.maximize and traced(setting, images)):
        return setting, RUNNING
    sample = images[np.arange(4) % len(images)]
    found = judging.inspect(setting.classifier if judge is None else judge, key, sample)
    if not traced(found):
        found = jax.device_get(found)
        if found.mixes_batch or found.probabilities:
            raise ValueError(MIXES_BATCH if found.mixes_batch else PROBABILITIES)
        return setting._replace(noise=found.noise), RUNNING
    faults = [Status.MIXES_BATCH, Status.RETURNS_PROBABILITIES]
    status = jnp.select([found.mixes_batch, found.probabilities], faults, RUNNING)
    return setting._replace(noise=found.noise), status


def _on_grid(images: np.ndarray) -> bool:
    return all(map(grid.on_grid, np.array_split(images, len(images) // chunk_size(images) + 1)))


def _mask(where: Any, images: Any) -> Any:
    if where is None:
        return np.ones(len(images), bool)
    where = where if traced(where) else np.asarray(where)
    if where.dtype != bool or where.shape != (len(images),):
        raise ValueError(f"where must be {len(images)} booleans, one per image")
    return where


def _slots(batch_size: int | None, default: int) -> int:
    return default if batch_size is None else static_integer("batch_size", batch_size, 1)


@partial(jax.jit, static_argnums=(0, 1))
def _perturb(
    slots: int, times: int | None, setting: Setting, images: Any, goal: Goal, status: Any
) -> Outcome:
    setting, images, goal = jax.lax.stop_gradient((setting, images, goal))
    numbers = jnp.arange(len(images), dtype=jnp.int32)
    examples, searches = search.start(setting, numbers, images, goal, status, None, slots)
    if times is None:
        searches = search.run(setting, examples, searches, slots, np.iinfo(np.int32).max)
    else:
        searches = search.repeat(setting, examples, searches, slots, times)
    return search.finish(setting, examples, searches, slots)
