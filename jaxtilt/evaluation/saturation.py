"""Finding the logits behind outputs that saturate, such as percentages or a sigmoid per class.

Such outputs rank the classes as the logits do, but their margins and gradients say little about
the distance to the boundary. So the search steers by the logits, and the outputs decide.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxtilt.classifiers import programs
from jaxtilt.classifiers.outputs import as_logits
from jaxtilt.classifiers.snapshots import Snapshot, snapshot
from jaxtilt.core import jaxprs

# An output layer with none of these cannot saturate.
SQUASHING = frozenset(
    {"exp", "exp2", "expm1", "logistic", "tanh", "erf", "atan", "atan2", "log", "log1p", "abs"}
    | {"max", "min", "clamp", "sqrt", "rsqrt", "pow", "integer_pow", "round", "floor"}
)
MIXING = frozenset({"dot_general", "conv_general_dilated"})
# The sizes of the random logits on which an output layer is tried: it must rank the classes of
# the first as they are, and flatten the last.
SCALES = (0.03, 0.3, 3, 30)
TRIALS = 32
# Outputs whose margins keep their proportion to this share do not saturate.
PROPORTIONAL = 0.01


def unsaturated(model: Snapshot, underflows: bool = False) -> Snapshot | None:
    """The model with its logits in place of outputs that saturate; None if they do not.

    Its predictions are still those of `model`, ties included. With `underflows`, its outputs are
    known to saturate somewhere, as the logarithms of probabilities do.
    """
    places = _possible_logits(model)
    if not places:
        return None
    ranks_alike, proportional = jax.device_get(_try_output_layers(model, places))
    if not ranks_alike.any() or (proportional[ranks_alike.argmax()] and not underflows):
        return None
    logits = Partial(partial(_logits_at, places[ranks_alike.argmax()]), model)
    return snapshot(logits, model.shape[1:])


def _possible_logits(model: Snapshot) -> tuple[int, ...]:
    """The steps that give a value per class, after the last weights and before a squashing."""
    jaxpr = model.program.trace.jaxpr.jaxpr
    flat, sizes = jaxprs.steps(jaxpr), {model.classes} | ({1} if model.classes == 2 else set())
    places, squashed = [], False
    for place in reversed(jaxprs.downstream(flat, jaxpr.invars[-1])):
        step = flat[place]
        output = step.result
        if output.size > model.classes:
            break
        if squashed and output.size in sizes and jnp.issubdtype(output.dtype, jnp.floating):
            places.append(place)
        squashed |= step.name in SQUASHING | jaxprs.CUSTOM_DERIVATIVES
        if step.name in MIXING:
            break
    return tuple(reversed(places))


@partial(programs.jit, runs="briefly", static_argnums=1)
def _try_output_layers(model: Snapshot, places: tuple[int, ...]) -> jax.Array:
    """For each place, whether what follows it keeps the argmax, and whether it keeps margins."""
    jaxpr = model.program.trace.jaxpr.jaxpr
    flat, values, verdicts = jaxprs.steps(jaxpr), model.inputs(jnp.zeros(model.shape)), []

    def outputs(place: int, logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        changed = values | {flat[place].outputs[0]: logits}
        for step in flat[place + 1 :]:
            jaxprs.run(step, changed)
        return as_logits(logits.reshape(1, -1), 1)[0], changed[jaxpr.outvars[0]][0]

    for place, step in enumerate(flat[: places[-1] + 1]):
        jaxprs.run(step, values)
        if place not in places:
            continue
        like = values[step.outputs[0]]
        draws = np.random.default_rng(0).standard_normal((TRIALS, *like.shape), np.float32)
        trials = np.concatenate([scale * draws for scale in SCALES]).astype(like.dtype)
        before, after = jax.vmap(partial(outputs, place))(jnp.asarray(trials))
        chosen = jnp.take_along_axis(after, before.argmax(1)[:, None], 1)[:, 0]
        varies = (_lead(after) > 0)[:TRIALS].any()
        ratios = (_lead(after) / _lead(before))[TRIALS:]
        proportional = jnp.abs(ratios / jnp.median(ratios) - 1) < PROPORTIONAL
        verdicts.append(((chosen >= after.max(1)).all() & varies, proportional.mean() > 0.9))
    return jnp.array(verdicts).T


def _lead(logits: jax.Array) -> jax.Array:
    return jnp.ptp(jax.lax.top_k(logits, 2)[0], axis=1)


def _logits_at(place: int, model: Snapshot, images: jax.Array) -> jax.Array:
    jaxpr, values = model.program.trace.jaxpr.jaxpr, model.inputs(images)
    for number, step in enumerate(jaxprs.steps(jaxpr)):
        jaxprs.run(step, values)
        if number == place:
            logits = as_logits(values[step.outputs[0]].reshape(1, -1), 1)
            values[step.outputs[0]] = jax.lax.stop_gradient(values[step.outputs[0]])
    # Where the outputs tie, the class that wins the tie is raised just above the others.
    fixed, predicted = jax.lax.stop_gradient(logits), values[jaxpr.outvars[0]].argmax()
    raised = fixed.max() + 4 * np.finfo(np.float32).eps * jnp.abs(fixed.max()) - fixed
    overruled = (jnp.arange(model.classes) == predicted) & (fixed.argmax() != predicted)
    return logits + jnp.where(overruled, raised, 0)
