"""The one training loop. Clean, poisoned and other training differ only in a batch transform."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial
from jaxtyping import Int

from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import as_classifier
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.snapshots import class_count, snapshot
from jaxtilt.core import jaxprs
from jaxtilt.core.devices import AXIS, CALL_SECONDS, MOST_STEPS, Pace, data_mesh, on_cpu, replicate
from jaxtilt.core.images import as_float, checked
from jaxtilt.core.labels import check_classes, labelled
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import Count, ImagesLike, Key, LabelsLike, PyTree, Scalar
from jaxtilt.cpu.compiler import Duration
from jaxtilt.cpu.once import jit_once
from jaxtilt.cpu.rewriting import in_loop
from jaxtilt.training import collapse
from jaxtilt.training.augmentation import augment
from jaxtilt.training.blocks import block_length, guessed_seconds
from jaxtilt.training.mode import check_mode, require_linen
from jaxtilt.training.recipe import Recipe
from jaxtilt.training.step import Batch, Totals, TrainState, init_state, train_step
from jaxtilt.training.watching import OnEpoch

_INIT, _ORDER, _STEP, _CHECK = range(4)
# Calls on a CPU are this many times as long as usual.
CPU_PATIENCE = 6


class Context(NamedTuple):
    """What a batch transform may use.

    Attributes:
        key: a fresh key for this step.
        epoch: the epoch's number, from 0.
        progress: the share of all steps that is done, from 0 to 1.
        model, variables: the model being trained, at its present weights.
    """

    key: Key
    epoch: Count
    progress: Scalar
    model: nn.Module
    variables: dict[str, PyTree]


Transform = Callable[[Context, Batch], Batch]


class DivergedError(ValueError):
    """Training blew up."""


@dataclass(frozen=True)
class _Plan:
    """The static half of a training run: each new one compiles a program."""

    # A module that holds a list, as `nn.Sequential` does, can be compared but not hashed.
    model: nn.Module = field(hash=False)
    recipe: Recipe
    examples: int
    # What the module computes now. It may refer to weights that are not among its variables.
    code: Hashable = None


def train(
    key: Key,
    model: nn.Module | Model,
    images: ImagesLike,
    labels: LabelsLike,
    recipe: Recipe,
    *,
    on_epoch: OnEpoch | None = None,
    **options: Any,
) -> dict[str, PyTree]:
    """Train a Linen module, or fine-tune a `Model`, and return the variables.

    The loss is that of `train_step`, and `options` are those of `epochs`. `on_epoch` is called with
    each epoch's metrics: a function of your own, or the one that `tensorboard` gives. If the last
    epoch has ``collapsed``, the variables are those of the epoch that best withstood PGD.

    >>> from jaxtilt.models import Linear
    >>> images, labels = np.eye(2, dtype=np.float32).reshape(2, 1, 2, 1), np.array([0, 1])
    >>> variables = train(jax.random.key(0), Linear(2), images, labels, Recipe(epochs=2))
    >>> np.sign(variables["params"]["Dense_0"]["kernel"]).ravel().tolist()
    [-1.0, 1.0]
    """
    fallback = collapse.Fallback()
    for state, metrics in epochs(key, model, images, labels, recipe, **options):
        fallback.offer(state.variables, metrics)
        if on_epoch is not None:
            on_epoch(metrics)
    return jax.tree.map(jnp.asarray, jax.device_get(fallback.final(state.variables, metrics)))


def start(
    key: Key, model: nn.Module | Model, images: ImagesLike, recipe: Recipe, variables: PyTree = None
) -> TrainState:
    """The state before the first step, with fresh weights or, to fine-tune, with `variables`."""
    count, *shape = checked(images).shape
    image = np.zeros((1, *shape), np.float32)
    if isinstance(model, Model):
        model, variables = model.module, model.variables if variables is None else variables
    require_linen(model)
    if variables is None:
        return _start(_Plan(model, recipe, count), key, image)
    check_mode(model, variables, image, fresh=False)
    return TrainState(dict(variables), recipe.build(count).init(variables["params"]), jnp.int32(0))


def epochs(
    key: Key,
    model: nn.Module | Model,
    images: ImagesLike,
    labels: LabelsLike,
    recipe: Recipe,
    *,
    transform: Transform | None = None,
    state: TrainState | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Iterator[tuple[TrainState, dict[str, float]]]:
    """Train, and yield the state and the metrics after each epoch.

    All randomness follows from `key` and the step count, so a run that resumes from a yielded
    state ends as an uninterrupted one does. The next epoch reuses a yielded state's memory: copy
    what you want to keep.

    With single-step adversarial training, up to 256 images are held back and attacked after each
    epoch. The metrics then have ``fgsm_accuracy``, ``pgd_accuracy`` and ``collapsed``, which is 1
    where they are over 25 points apart. The first such epoch gives a `CollapseWarning`.

    Args:
        key: a JAX random key.
        model: a Linen module from float images to logits. Its mode flags are set, under any usual
            name, and all of its random streams get keys. A `Model` starts from its weights.
        images: uint8 or floats in [0, 1]. They stay on the devices in that dtype.
        labels: class numbers.
        recipe: how to train. Its batch is split over the devices, evenly or not.
        transform: ``(Context, Batch) -> Batch``, applied after augmentation. New arrays in it
            compile nothing, and nor do new numbers if it is a pytree, such as a ``Partial``.
        state: where to go on from; by default `start`.
        devices: by default all, on all hosts.

    Raises:
        DivergedError: if the loss or the weights blow up.
    """
    images, labels = labelled(images, labels)
    if not len(images):
        raise ValueError("there are no images to train on")
    state = start(key, model, images, recipe) if state is None else state
    model = model.module if isinstance(model, Model) else model
    classes = class_count(as_classifier(model, state.variables), images.shape[1:])
    check_classes(labels, classes)

    code = _code(model, state.variables, images.shape[1:])
    plan = _Plan(model, recipe, len(images), code)
    mesh = data_mesh(devices)
    per_epoch, first = recipe.steps_per_epoch(len(images)), int(state.step)
    if first % per_epoch or first >= per_epoch * recipe.epochs:
        raise ValueError(f"step {first} is not the start of one of this recipe's epochs")
    change = None if transform is None else _traced(transform, plan, classes, key, state, images)
    # The round trip copies the caller's state, whose memory would otherwise be reused.
    state = replicate(jax.tree.map(np.array, state), mesh)
    shared = replicate((key, images, labels, change), mesh)
    pace, advance = _pace(), partial(_compiled_steps(_convolves(code[0])), plan, classes, mesh)
    check: collapse.Check | None = getattr(transform, "check", None)
    watched, spared = collapse.checked_examples(len(images))
    held_back, warned = watched if check and spared else watched[:0], False

    with progress("training", recipe.epochs * per_epoch - first, "step") as bar:
        for epoch in range(first // per_epoch, recipe.epochs):
            order = replicate(_order(key, epoch, len(images), recipe, held_back), mesh)
            done, totals = 0, np.zeros(3, np.float32)
            while done < per_epoch and np.isfinite(totals).all():
                with pace as steps:
                    wanted = steps if pace.timed or on_cpu() else None
                    state, sums = advance(state, totals, order, wanted, *shared)
                    totals, step = jax.device_get((sums, state.step))
                    pace.steps = taken = int(step) - epoch * per_epoch - done
                bar.update(taken)
                done += taken
            loss, correct, weight = totals.tolist()
            if not (loss / weight < 100 * math.log(classes) and _finite(state.variables)):
                raise DivergedError(
                    f"training diverged in epoch {epoch + 1} (loss {loss / weight:.3g}); "
                    f"lower recipe.learning_rate from {recipe.learning_rate:g}"
                )
            bar.set_postfix(loss=f"{loss / weight:.3f}", refresh=False)
            metrics = {
                "epoch": epoch + 1,
                "loss": loss / weight,
                "train_accuracy": correct / weight,
            }
            if check:
                classifier = as_classifier(model, jax.tree.map(np.array, state.variables))
                sample = (
                    jax.random.fold_in(key, _CHECK),
                    classifier,
                    images[watched],
                    labels[watched],
                )
                metrics |= collapse.check_metrics(
                    check, check.accuracies(*sample), (epoch + 1) / recipe.epochs
                )
                if metrics["collapsed"] and not warned:
                    collapse.warn(metrics)
                    warned = True
            yield state, metrics


def _pace() -> Pace:
    """On a CPU every call maps its working memory anew: for a WRN-16-8, a third of a step."""
    pace = Pace(CPU_PATIENCE if on_cpu() else 1)
    # Only later versions hold on to each step's memory until the call ends.
    if jax.__version_info__ < (0, 11):
        pace.most = MOST_STEPS
    return pace


def _convolves(trace: programs.Trace) -> bool:
    names = (equation.primitive.name for equation, _ in jaxprs.walk(trace.jaxpr))
    return "conv_general_dilated" in names


def _code(
    model: nn.Module, variables: PyTree, image_shape: tuple[int, ...]
) -> tuple[programs.Trace, Hashable]:
    """A key to the module's trace, and to the arrays in it that are not its variables."""
    traced = snapshot(as_classifier(model, variables), image_shape, derivatives=False).program
    others = traced.values[: len(traced.values) - len(jax.tree.leaves(variables))]
    return traced.trace, jaxprs.value_key(others, derivatives=False)


def _traced(
    transform: Transform,
    plan: _Plan,
    classes: int,
    key: Key,
    state: TrainState,
    images: ImagesLike,
) -> programs.Program:
    """The transform as it is now, with whatever weights it refers to."""

    def apply(
        change: Transform,
        key: Key,
        epoch: Count,
        done: Scalar,
        variables: PyTree,
        batch: Batch,
    ) -> Batch:
        return change(Context(key, epoch, done, plan.model, variables), batch)

    size = plan.recipe.batch_size
    pixels = jax.ShapeDtypeStruct((size, *images.shape[1:]), jnp.float32)
    labels = jax.ShapeDtypeStruct((size,), jnp.int32)
    batch = jax.eval_shape(partial(Batch.of, classes=classes), pixels, labels)
    arguments = key, np.int32(0), np.float32(0), state.variables, batch
    function = Partial(apply, as_classifier(transform))
    return programs.program(function, *arguments, owner=transform, derivatives=False)


def _order(
    key: Key, epoch: int, examples: int, recipe: Recipe, held_back: np.ndarray
) -> np.ndarray:
    """An epoch's indices, a row per step.

    Those of `examples` or more have no weight: they fill up the last row, or are held back.
    """
    seed = [*np.asarray(jax.random.key_data(key)).tolist(), _ORDER, epoch]
    order = np.random.default_rng(seed).permutation(examples).astype(np.int32)
    order = np.resize(order, recipe.steps_per_epoch(examples) * recipe.batch_size)
    order[examples:] += examples
    order[np.isin(order, held_back)] += examples
    return order.reshape(-1, recipe.batch_size)


@partial(jit_once, level=1, static_argnums=0)
def _start(plan: _Plan, key: Key, images: ImagesLike) -> TrainState:
    optimizer = plan.recipe.build(plan.examples)
    return init_state(jax.random.fold_in(key, _INIT), plan.model, optimizer, images)


def _steps(
    plan: _Plan,
    classes: int,
    mesh: Mesh,
    state: TrainState,
    totals: jax.Array,
    order: Int[jax.Array, "steps batch"],
    wanted: Count | int | None,
    key: Key,
    images: ImagesLike,
    labels: LabelsLike,
    transform: programs.Program | None,
) -> tuple[TrainState, jax.Array]:
    """About `wanted` more steps of this epoch, and `totals` with theirs added.

    With None, as many as are guessed to fill a call: several hosts cannot go by their clocks.
    """
    model, recipe, examples = plan.model, plan.recipe, plan.examples
    per_epoch = recipe.steps_per_epoch(examples)

    @jax.jit
    def step(state: TrainState, places: jax.Array) -> tuple[TrainState, Totals]:
        keys = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, _STEP), state.step), 3)
        places = jax.lax.with_sharding_constraint(places, NamedSharding(mesh, PartitionSpec(AXIS)))
        indices = places % examples
        pixels = augment(
            keys[0],
            images[indices],
            flip=recipe.flip,
            shift=recipe.shift,
            rotation=recipe.rotation,
            cutout=recipe.cutout,
        )
        weights = (places < examples).astype(jnp.float32) / min(recipe.batch_size, examples)
        targets = jax.nn.one_hot(labels[indices], classes, dtype=jnp.float32)
        batch = Batch(as_float(pixels), targets, weights, indices)
        if transform is not None:
            done = state.step / (per_epoch * recipe.epochs)
            batch = transform(keys[1], state.step // per_epoch, done, state.variables, batch)
        return train_step(
            keys[2],
            model,
            recipe.build(examples),
            state,
            batch,
            temperature=recipe.temperature,
            label_smoothing=recipe.label_smoothing,
        )

    def add(_: jax.Array, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
        state, sums = in_loop(step, carry[0], order[carry[0].step % per_epoch])
        return state, carry[1] + jnp.stack(sums)

    def add_block(
        _: jax.Array, carry: tuple[TrainState, jax.Array]
    ) -> tuple[TrainState, jax.Array]:
        return jax.lax.fori_loop(0, block, add, carry)

    block = 1
    if not on_cpu():
        seconds = guessed_seconds(step.trace(state, order[0]).jaxpr) / mesh.size
        block = block_length(seconds, per_epoch)
        wanted = int(CALL_SECONDS / seconds) if wanted is None else wanted
    assert wanted is not None  # A CPU is always told.
    blocks = jnp.clip(wanted, block, per_epoch - state.step % per_epoch) // block
    result = jax.lax.fori_loop(0, blocks, add_block if block > 1 else add, (state, totals))
    return jax.lax.with_sharding_constraint(result, NamedSharding(mesh, PartitionSpec()))


@cache
def _compiled_steps(convolves: bool) -> Callable[..., tuple[TrainState, jax.Array]]:
    # Putting the convolutions into XLA's CUDA graphs would gain 14% at batch 64, but cuDNN then
    # fails whenever the program comes from the compilation cache.
    runs: Duration = "minutes of convolving" if convolves else "minutes"
    # Compiled code is filed by function, so each set of options needs a copy of its own.
    copy = wraps(_steps)(partial(_steps))
    return programs.jit(copy, runs=runs, static_argnums=(0, 1, 2), donate_argnums=3)


@jax.jit
def _finite(tree: PyTree) -> jax.Array:
    return jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(tree)))
