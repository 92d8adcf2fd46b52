"""The two ways to run an attack: `attack` from the host, and `perturb` inside a trace."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtilt import classifier as classifiers
from jaxtilt.attacks import grid, judging, search
from jaxtilt.attacks.base import Attack, Outcome, Status
from jaxtilt.attacks.search import RUNNING, Example, Search, Setting
from jaxtilt.checks import static_integer, traced, tracing
from jaxtilt.classifier import PROBABILITIES, Classifier, as_classifier
from jaxtilt.devices import AXIS, data_mesh, lanes, map_lanes, on_cpu, replicate, shard
from jaxtilt.goals import Goal
from jaxtilt.images import Array, as_float, checked
from jaxtilt.progress import progress

MIXES_BATCH = (
    "the classifier mixes the images of a batch, as BatchNorm does in training mode; "
    "put it in evaluation mode"
)
STEPS_PER_CALL = 200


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
    setting, _ = _prepare(key, method, classifier, images, goal, judge, eight_bit)
    wanted = np.flatnonzero(_mask(where, images))
    start = None if start is None else np.asarray(checked(start, "start"))
    if start is not None and start.shape != images.shape:
        raise ValueError(f"start has shape {start.shape}, but images have shape {images.shape}")
    outcome = _untouched(setting, images)
    if not len(wanted):
        return outcome

    mesh = data_mesh(devices)
    slots = _slots(batch_size, classifiers.batch_size(setting.classifier, images))
    usual, fewer = (_table_size(len(x), images[0].size, slots, mesh) for x in (images, wanted))
    # A smaller table is a new program, which pays only if most of the model's slots would idle.
    size = mesh.size * (fewer if 4 * fewer <= min(usual, slots) else usual)
    setting, goal = replicate(setting, mesh), jax.device_get(goal)
    stopped = threading.Event()

    def work(rows: np.ndarray) -> None:
        # Deal the rows out in turn, so that every device gets its share of a short table.
        places = np.arange(size).reshape(-1, mesh.size).T.ravel()
        real = places < len(rows)
        numbers = rows[places % len(rows)].astype(np.int32)
        status = np.where(real, RUNNING, Status.SKIPPED).astype(np.int32)
        clean, goals, firsts = jax.tree.map(lambda x: x[numbers], (images, goal, start))
        inputs = numbers, clean, goals, status, firsts
        examples, searches = _start(mesh, slots, setting, *shard(inputs, mesh))
        left = float(len(rows))
        while left > 0 and not stopped.is_set():
            searches, remaining = _advance(mesh, slots, setting, examples, searches)
            bar.update(int(left) - int(left := float(remaining)))
        if not stopped.is_set():
            part = jax.device_get(_finish(mesh, slots, setting, examples, searches))
            for whole, piece in zip(jax.tree.leaves(outcome), jax.tree.leaves(part), strict=True):
                whole[numbers[real]] = piece[real]

    tables = lanes() * math.ceil(len(wanted) / size / lanes())
    with progress("attacking", len(wanted)) as bar:
        try:
            map_lanes(work, np.array_split(wanted, min(tables, len(wanted))))
        finally:
            stopped.set()
    return outcome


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

    All images form one batch unless `batch_size` is given. No gradient flows through the result.
    What cannot raise an error inside a trace, such as pixels outside [0, 1], is flagged in
    ``Outcome.status``, and those images come back unchanged.
    """
    images = as_float(checked(images))
    setting, status = _prepare(key, method, classifier, images, goal, judge, eight_bit)
    if not len(images):
        return _untouched(setting, np.zeros(images.shape, np.float32))
    status = jnp.where(_mask(where, images), status, Status.SKIPPED).astype(jnp.int32)
    slots = _slots(batch_size, len(images))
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
        if not traced(images) and images.dtype != np.uint8 and not grid.on_grid(np.asarray(images)):
            raise ValueError("eight_bit needs 8-bit images; round them with jaxtilt.to_uint8 first")
    judge = None if judge is None else as_classifier(judge)
    setting = Setting(key, method, as_classifier(classifier), judge, np.float32(0))  # type: ignore[arg-type]
    classes = _classes(setting, images)
    if not traced(goal.classes) and not np.all(np.asarray(goal.classes) < classes):
        raise ValueError(
            f"the goal names class {np.max(goal.classes)}, but the classifier has {classes} classes"
        )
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


def _classes(setting: Setting, images: Any) -> int:
    return classifiers.class_count(setting.classifier, images.shape[1:], setting.key)


def _mask(where: Any, images: Any) -> Any:
    if where is None:
        return np.ones(len(images), bool)
    where = where if traced(where) else np.asarray(where)
    if where.dtype != bool or where.shape != (len(images),):
        raise ValueError(f"where must be {len(images)} booleans, one per image")
    return where


def _slots(batch_size: int | None, default: int) -> int:
    return default if batch_size is None else static_integer("batch_size", batch_size, 1)


def _table_size(count: int, pixels: int, slots: int, mesh: Mesh) -> int:
    """Rows per device: a power of two, so that similar counts share their programs."""
    most = max(min(2**22 // pixels, 512) if on_cpu() else min(2**26 // pixels, 8192), slots)
    share = math.ceil(count / mesh.size / lanes())
    return min(1 << (share - 1).bit_length(), 1 << (most.bit_length() - 1))


def _untouched(setting: Setting, images: np.ndarray) -> Outcome:
    count = len(images)
    return Outcome(
        images=images / np.float32(255) if images.dtype == np.uint8 else images.astype(np.float32),
        success=np.zeros(count, bool),
        distance=np.full(count, np.inf, np.float32),
        steps=np.zeros(count, np.int32),
        gradients=np.zeros(count, np.int32),
        status=np.full(count, Status.SKIPPED, np.int32),
        logits=np.full((count, _classes(setting, images)), np.nan, np.float32),
    )


def _per_device(mesh: Mesh, function: Callable[..., Any], setting: Setting, *tables: Any) -> Any:
    """Each device works through its own rows, with no communication."""
    rows = PartitionSpec(AXIS)
    specs = (PartitionSpec(), *[rows] * len(tables))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
    return mapped(setting, *tables)


def _everywhere(mesh: Mesh, tree: Any) -> Any:
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


@partial(jax.jit, static_argnums=(0, 1))
def _start(
    mesh: Mesh, slots: int, setting: Setting, numbers: Any, images: Any, *rest: Any
) -> tuple[Example, Search]:
    start = partial(search.start, slots=slots)
    return _per_device(mesh, start, setting, numbers, as_float(images), *rest)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=4)
def _advance(
    mesh: Mesh, slots: int, setting: Setting, examples: Example, searches: Search
) -> tuple[Search, jax.Array]:
    """More steps, and the work left, in examples.

    On CPU it is a single step, because XLA runs the gradient of a convolution 9 to 33 times slower
    inside a loop.
    """
    loop = search.advance if on_cpu() else partial(search.run, limit=STEPS_PER_CALL)
    searches = _per_device(mesh, partial(loop, slots=slots), setting, examples, searches)
    left = jnp.where(searches.status == RUNNING, 1 - searches.steps / setting.method.steps, 0)
    return searches, _everywhere(mesh, left.sum())


@partial(jax.jit, static_argnums=(0, 1))
def _finish(
    mesh: Mesh, slots: int, setting: Setting, examples: Example, searches: Search
) -> Outcome:
    finish = partial(search.finish, slots=slots)
    return _everywhere(mesh, _per_device(mesh, finish, setting, examples, searches))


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
