"""A model with the same outputs and other gradients, for when its own are useless.

The first two are BPDA (Athalye, Carlini and Wagner 2018), applied to the model's trace. The last
needs nothing but outputs, and pays for that with thousands of them for each gradient.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxtilt.classifiers import programs
from jaxtilt.classifiers.adapters import randomized
from jaxtilt.classifiers.snapshots import Snapshot, snapshot
from jaxtilt.core import jaxprs
from jaxtilt.masking import with_derivative_of

ROUNDING = frozenset({"round", "floor", "ceil", "sign"})
# Where one of these meets zero, its derivative is not finite.
SINGULAR = frozenset({"sqrt", "rsqrt", "pow", "log", "div", "atan2", "acos", "asin", "abs"})
# Preprocessing that is made of these alone has a gradient that needs no help.
HARMLESS = frozenset(
    {"add", "sub", "mul", "div", "neg", "max", "min", "clamp", "copy", "reshape", "squeeze"}
    | {"broadcast_in_dim", "transpose", "rev", "concatenate", "dot_general", "conv_general_dilated"}
    | jaxprs.CUSTOM_DERIVATIVES
)
# The most steps from the maximum in a softmax to where its gradient is stopped.
SOFTMAX_STEPS = 6
# A value that correlates this well with the image is a preprocessed form of it.
LIKENESS = 0.7
# Finite differences move at most this many cells of an image, this many in one pass.
MOST_CELLS, CELLS_AT_ONCE = 4096, 32


def rounds(model: Snapshot) -> bool:
    """Whether something on the way from the image rounds it, or cuts its gradient off."""
    jaxpr = model.program.trace.jaxpr.jaxpr
    flat, previous = jaxprs.steps(jaxpr), list[str]()
    for step in (flat[place] for place in jaxprs.downstream(flat, jaxpr.invars[-1])):
        # A softmax stops the gradient of a maximum, which has none to lose.
        stops = step.name == "stop_gradient" and "reduce_max" not in previous[-SOFTMAX_STEPS:]
        if stops or step.name in ROUNDING or _is_cast(step, jnp.floating, jnp.integer):
            return True
        previous.append(step.name)
    return False


def straight_through(model: Snapshot) -> Snapshot:
    """Rounding and casts to integers pass gradients on, and nothing stops or replaces one."""
    return _like(model, Partial(_straight_through, model))


def without_preprocessing(model: Snapshot, images: np.ndarray, key: jax.Array) -> Snapshot | None:
    """All up to the last value that still looks like the image is differentiated as a rescaling.

    Returns None if the model has no such preprocessing, or only a harmless one.
    """
    jaxpr = model.program.trace.jaxpr.jaxpr
    flat, size = jaxprs.steps(jaxpr), math.prod(model.shape)
    path = jaxprs.downstream(flat, jaxpr.invars[-1])
    places = tuple(place for place in path if _is_floats(flat[place], size))
    unusual = [place for place in path if flat[place].name not in HARMLESS]
    if not places or not unusual or unusual[0] > places[-1]:
        return None
    correlations, slopes = jax.device_get(_fit_to_images(model, places, images, key))
    alike = np.flatnonzero(correlations > LIKENESS)
    if not len(alike) or places[alike[-1]] < unusual[0]:
        return None
    return _like(model, Partial(partial(_skipping, places[alike[-1]]), model, slopes[alike[-1]]))


def finite_differences(model: Snapshot, step: float) -> Snapshot:
    """Gradients from moving each value up and down by `step`; in a large image, each block."""
    return _like(model, Partial(_differenced, model, np.float32(step)))


def _like(model: Snapshot, function: Partial) -> Snapshot:
    """``function(key, images)`` as a model that takes a key only if `model` does."""
    if model.random:
        return snapshot(randomized(function), model.shape[1:], model.key_like)
    return snapshot(Partial(function.func, *function.args, None), model.shape[1:])


def _is_floats(step: jaxprs.Step, size: int) -> bool:
    output = step.result
    return output.size == size and jnp.issubdtype(output.dtype, jnp.floating)


def _is_cast(step: jaxprs.Step, source: type, target: type) -> bool:
    if step.name != "convert_element_type":
        return False
    before, after = jaxprs.type_of(step.inputs[0]).dtype, step.result.dtype
    return jnp.issubdtype(before, source) and jnp.issubdtype(after, target)


def _straight_through(model: Snapshot, key: jax.Array | None, images: jax.Array) -> jax.Array:
    jaxpr, values = model.program.trace.jaxpr.jaxpr, model.inputs(images, key)
    # For each integer array that was cast from floats, those floats.
    unrounded: dict[jaxprs.Atom, jax.Array] = {}
    for step in jaxprs.steps(jaxpr, jaxprs.CALLS | jaxprs.CUSTOM_DERIVATIVES):
        inputs = [jaxprs.read(values, atom) for atom in step.inputs]
        if step.name in SINGULAR:
            inputs = [_finite_gradient(x) if isinstance(x, jax.Array) else x for x in inputs]
        if step.name in jaxprs.CALLBACKS:
            inputs = jax.lax.stop_gradient(inputs)
        outputs = list(inputs if step.name == "stop_gradient" else step.function(*inputs))
        if step.name in ROUNDING and jnp.issubdtype(outputs[0].dtype, jnp.floating):
            outputs[0] = with_derivative_of(outputs[0], inputs[0])
        elif _is_cast(step, jnp.floating, jnp.integer):
            unrounded[step.outputs[0]] = inputs[0]
        elif _is_cast(step, jnp.integer, jnp.floating):
            source = step.inputs[0]
            if isinstance(source, jaxprs.Var) and source in unrounded:
                outputs[0] = with_derivative_of(outputs[0], unrounded[source])
        values.update(zip(step.outputs, outputs, strict=True))
    return jaxprs.read(values, jaxpr.outvars[0])


@jax.custom_vjp
def _finite_gradient(x: jax.Array) -> jax.Array:
    return x


def _zero_if_not_finite(gradient: jax.Array) -> jax.Array:
    return (
        gradient
        if gradient.dtype == jax.dtypes.float0
        else jnp.nan_to_num(gradient, posinf=0, neginf=0)
    )


_finite_gradient.defvjp(lambda x: (x, None), lambda _, g: (_zero_if_not_finite(g),))


@partial(programs.jit, runs="briefly", static_argnums=1)
def _fit_to_images(
    model: Snapshot, places: tuple[int, ...], images: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Regress the value at each place on the image: the correlation, and a slope per channel."""
    flat = jaxprs.steps(model.program.trace.jaxpr.jaxpr)
    channels = images.shape[-1] if images.ndim == 4 else 1

    def seen(image: jax.Array) -> jax.Array:
        values, found = model.inputs(image[None], key), []
        for place, step in enumerate(flat[: places[-1] + 1]):
            jaxprs.run(step, values)
            if place in places:
                found.append(values[step.outputs[0]].astype(jnp.float32).reshape(-1, channels))
        return jnp.stack(found)

    x = images.reshape(-1, channels)
    y = jax.vmap(seen, out_axes=1)(images).reshape(len(places), -1, channels)
    x, y = x - x.mean(0), y - y.mean(1, keepdims=True)
    covariance, variance = (x * y).mean(1), (x**2).mean(0)
    return (covariance / jnp.sqrt(variance * (y**2).mean(1))).min(1), covariance / variance


def _skipping(
    place: int, model: Snapshot, slopes: np.ndarray, key: jax.Array | None, images: jax.Array
) -> jax.Array:
    jaxpr = model.program.trace.jaxpr.jaxpr
    values = model.inputs(jax.lax.stop_gradient(images), key)
    for number, step in enumerate(jaxprs.steps(jaxpr)):
        jaxprs.run(step, values)
        if number == place:
            real = values[step.outputs[0]]
            rescaled = (images.reshape(-1, len(slopes)) * slopes[None]).reshape(real.shape)
            values[step.outputs[0]] = with_derivative_of(real, rescaled)
    return jaxprs.read(values, jaxpr.outvars[0])


@jax.custom_vjp
def _differenced(
    model: Snapshot, step: jax.Array, key: jax.Array | None, images: jax.Array
) -> jax.Array:
    return model(images, key)


def _differenced_forward(*arguments: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return _differenced.fun(*arguments), arguments


def _differenced_backward(arguments: tuple, weights: jax.Array) -> tuple[jax.Array | None, ...]:
    model, step, key, images = arguments
    numbers = cells(images.shape)

    def slope(cell: jax.Array) -> jax.Array:
        move = jnp.where(numbers == cell, step, 0)
        above, below = jnp.clip(images + move, 0, 1), jnp.clip(images - move, 0, 1)
        change = jnp.where(weights != 0, model(above, key) - model(below, key), 0)
        return jnp.sum(weights * change) / jnp.sum(above - below)

    slopes = jax.lax.map(slope, jnp.arange(numbers.max() + 1), batch_size=CELLS_AT_ONCE)
    return None, None, None, slopes[numbers]


_differenced.defvjp(_differenced_forward, _differenced_backward)


def cells(shape: tuple[int, ...]) -> np.ndarray:
    """A cell's number for each value: squares of one channel, as small as `MOST_CELLS` allows."""
    excess = math.prod(shape) / MOST_CELLS
    if len(shape) < 3:
        return np.arange(math.prod(shape)).reshape(shape) // math.ceil(excess)
    places, side = np.indices(shape), math.ceil(math.sqrt(excess))
    places[1:3] //= side
    return np.ravel_multi_index(tuple(places), [axis.max() + 1 for axis in places])
