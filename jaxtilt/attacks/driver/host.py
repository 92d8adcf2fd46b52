"""Driving the loop from the host: tables of a bounded size, shared out over devices and cores."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtilt.attacks.driver import loop
from jaxtilt.attacks.driver.loop import RUNNING, Example, Rows, Search, Setting
from jaxtilt.attacks.goals import Goal
from jaxtilt.attacks.outcome import Outcome, Status
from jaxtilt.classifiers import programs
from jaxtilt.classifiers.outputs import check_finite
from jaxtilt.core import budgets
from jaxtilt.core.devices import AXIS, Pace, lanes, map_lanes, replicate, shard
from jaxtilt.core.images import as_float
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import (
    Count,
    ImagesLike,
    PyTree,
)
from jaxtilt.cpu.compiler import Duration

# Some rows of the caller's batch, and their outcome.
Part = tuple[np.ndarray, Outcome]


class Tables(NamedTuple):
    """What the caller gave for each image: its goal, and perhaps a first point and a mask."""

    images: np.ndarray
    goal: Goal
    start: np.ndarray | None
    mask: np.ndarray | None


class Programs(NamedTuple):
    """The compiled parts of an attack, for tables of `size` rows."""

    mesh: Mesh
    size: int
    start: programs.Compiling
    advance: programs.Compiling
    finish: programs.Compiling


def begin_compiling(
    setting: Setting, given: Tables, wanted: int, slots: int, mesh: Mesh
) -> Programs:
    """The programs for `wanted` of the images, with `slots` to a model call and device."""
    images, goal, start, mask = given
    usual, fewer = (_table_size(n, images[0].size, slots, mesh) for n in (len(images), wanted))
    # A smaller table is a new program, which pays only if most of the model's slots would idle.
    size = mesh.size * (fewer if 4 * fewer <= min(usual, slots) else usual)

    def like(leaf: Any, table: bool) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(leaf)
        shape = (size, *kind.shape[1:]) if table else kind.shape
        sharding = NamedSharding(mesh, PartitionSpec(AXIS) if table else PartitionSpec())
        return jax.ShapeDtypeStruct(shape, kind.dtype, sharding=sharding, weak_type=kind.weak_type)

    numbers, fixed = np.zeros(1, np.int32), (mesh, slots)
    shared, steps = jax.tree.map(partial(like, table=False), (setting, np.int32(0)))
    inputs = jax.tree.map(partial(like, table=True), (numbers, images, goal, numbers, start, mask))
    # A search for the smallest distance takes dozens of steps, beside which its ends count little.
    brief = setting.method.epsilon is None and images.size <= budgets.BRIEF_VALUES
    ends: Duration = "briefly" if brief else "seconds"
    first = programs.compiling(_start, fixed, shared, *inputs, runs=ends)
    tables = jax.tree.map(partial(like, table=True), first.result)
    advance = programs.compiling(_advance, fixed, shared, *tables, steps, donate_argnums=2)
    last = programs.compiling(_finish, fixed, shared, *tables, runs=ends)
    return Programs(mesh, size, first, advance, last)


def run(compiled: Programs, setting: Setting, given: Tables, wanted: np.ndarray) -> Iterator[Part]:
    """Attack the `wanted` rows, and yield each table's end."""
    mesh, size = compiled.mesh, compiled.size
    setting, given = replicate(setting, mesh), given._replace(goal=jax.device_get(given.goal))
    stopped = threading.Event()

    def work(rows: np.ndarray) -> Part:
        # Deal the rows out in turn, so that every device gets its share of a short table.
        places = np.arange(size).reshape(-1, mesh.size).T.ravel()
        real = places < len(rows)
        numbers = rows[places % len(rows)].astype(np.int32)
        status = np.where(real, RUNNING, Status.SKIPPED).astype(np.int32)
        clean, goals, firsts, masks = jax.tree.map(lambda x: x[numbers], given)
        inputs = numbers, clean, goals, status, firsts, masks
        examples, searches = compiled.start(setting, *shard(inputs, mesh))
        left, pace = float(len(rows)), Pace()
        while left > 0 and not stopped.is_set():
            with pace as steps:
                searches, remaining = compiled.advance(setting, examples, searches, np.int32(steps))
                before, left = left, float(remaining)
            bar.update(int(before) - int(left))
        if stopped.is_set():
            raise InterruptedError
        part = compiled.finish(setting, examples, searches)
        part = jax.tree.map(lambda x: np.asarray(x)[real], part)
        check_finite(part.status != Status.INVALID_LOGITS, numbers[real])
        return numbers[real], part

    tables = lanes() * math.ceil(len(wanted) / size / lanes())
    with progress("attacking", len(wanted)) as bar:
        try:
            yield from map_lanes(work, np.array_split(wanted, min(tables, len(wanted))))
        finally:
            stopped.set()


def _table_size(count: int, pixels: int, slots: int, mesh: Mesh) -> int:
    """Rows per device: a power of two, so that similar counts share their programs."""
    most = max(min(budgets.TABLE_VALUES.here // pixels, budgets.TABLE_IMAGES.here), slots)
    share = math.ceil(count / mesh.size / lanes())
    return min(1 << (share - 1).bit_length(), 1 << (most.bit_length() - 1))


def _per_device(mesh: Mesh, function: Callable[..., Rows], shared: PyTree, *tables: PyTree) -> Rows:
    """Each device works through its own rows, with no communication."""
    rows = PartitionSpec(AXIS)
    specs = (PartitionSpec(), *[rows] * len(tables))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
    return mapped(shared, *tables)


def _everywhere(mesh: Mesh, tree: Rows) -> Rows:
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


def _start(
    mesh: Mesh, slots: int, setting: Setting, numbers: jax.Array, images: ImagesLike, *rest: PyTree
) -> tuple[Example, Search]:
    start = partial(loop.start, slots=slots)
    return _per_device(mesh, start, setting, numbers, as_float(images), *rest)


def _advance(
    mesh: Mesh, slots: int, setting: Setting, examples: Example, searches: Search, steps: Count
) -> tuple[Search, jax.Array]:
    """At most this many more `steps`, and the work left, in examples."""

    def advance(shared: tuple[Setting, Count], examples: Example, searches: Search) -> Search:
        return loop.run(shared[0], examples, searches, slots, limit=shared[1])

    searches = _per_device(mesh, advance, (setting, steps), examples, searches)
    most = jax.vmap(lambda number: setting.of(number).method.steps)(examples.number)
    left = jnp.where(searches.status == RUNNING, (most - searches.steps) / most, 0)
    return searches, _everywhere(mesh, left.sum())


def _finish(
    mesh: Mesh, slots: int, setting: Setting, examples: Example, searches: Search
) -> Outcome:
    finish = partial(loop.finish, slots=slots)
    return _everywhere(mesh, _per_device(mesh, finish, setting, examples, searches))
