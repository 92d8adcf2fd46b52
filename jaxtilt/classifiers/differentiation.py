"""One image's logits as attacks differentiate them: fast on CPU, and on request smoothed.

Robust training leaves many ReLUs just switched off in most of the ε ball. Their true derivative is
zero, so a gradient knows nothing of the pixels that would switch them on.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from jaxtilt.classifiers import programs
from jaxtilt.classifiers.snapshots import Snapshot
from jaxtilt.core import jaxprs
from jaxtilt.core.shapes import BatchLogits, Image, Images, Key, Logits, Scalar
from jaxtilt.cpu.rewriting import rewritten

# Pixels are thresholded in the first layers. Smoothing deeper ones costs time and gains nothing.
SMOOTHED_RELUS = 4

Activation = Callable[[jax.Array], jax.Array]


@programs.jit
def one_image(model: Snapshot, image: Image, key: Key | None, width: Scalar | None) -> Logits:
    """The model's own logits. With `width`, the first ReLUs' derivatives are smooth steps.

    `width` is a share of the root mean square of that ReLU's inputs. At 0 the gradient is the true
    one.
    """
    relu = partial(_relu_by_inputs, width=width)
    function = model if width is None else partial(_smoothed, model, relu, SMOOTHED_RELUS)
    return rewritten(lambda x: function(x[None], key)[0], image)


@programs.jit
def smoothed_throughout(model: Snapshot, image: Image, key: Key | None, width: Scalar) -> Logits:
    """`one_image` with every ReLU smoothed, which gives a gradient that suits other models too.

    Here `width` is a share of that ReLU's mean output. In a layer where few units are on, a share
    of its inputs would let the many that are off drown them.
    """
    relu = partial(_relu_by_outputs, width=width)
    return rewritten(lambda x: _smoothed(model, relu, math.inf, x[None], key)[0], image)


def _smoothed(
    model: Snapshot, relu: Activation, left: float, image: Images, key: Key | None
) -> BatchLogits:
    jaxpr, values = model.program.trace.jaxpr.jaxpr, model.inputs(image, key)
    for step in jaxprs.steps(jaxpr):
        if step.rectified is None or not left:
            jaxprs.run(step, values)
        else:
            values[step.outputs[0]] = relu(jaxprs.read(values, step.rectified))
            left -= 1
    return jaxprs.read(values, jaxpr.outvars[0])


@jax.jit
def _relu_by_inputs(x: jax.Array, width: Scalar) -> jax.Array:
    fixed = jax.lax.stop_gradient(x).astype(jnp.float32)
    return _with_smooth_step(x, width * jnp.sqrt(jnp.mean(fixed**2)))


@jax.jit
def _relu_by_outputs(x: jax.Array, width: Scalar) -> jax.Array:
    fixed = jax.lax.stop_gradient(x).astype(jnp.float32)
    return _with_smooth_step(x, width * jnp.mean(jnp.maximum(fixed, 0)))


@jax.custom_jvp
def _with_smooth_step(x: jax.Array, scale: Scalar) -> jax.Array:
    return jnp.maximum(x, 0)


@_with_smooth_step.defjvp
def _tangent(
    inputs: tuple[jax.Array, Scalar], tangents: tuple[jax.Array, Scalar]
) -> tuple[jax.Array, jax.Array]:
    x, scale = inputs[0].astype(jnp.float32), inputs[1] + jnp.finfo(jnp.float32).tiny
    slope = (1 + x / (scale + jnp.abs(x))) / 2
    return jnp.maximum(inputs[0], 0), tangents[0] * slope.astype(tangents[0].dtype)
