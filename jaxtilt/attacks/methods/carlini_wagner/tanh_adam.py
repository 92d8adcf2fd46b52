"""Adam on the variables w of ``x = (tanh w + 1) / 2``, which keep an image inside [0, 1]."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

# How near to 0 or 1 a pixel may start. At the bounds themselves w is infinite.
EDGE = 5e-7


class Descent(NamedTuple):
    """The variables and Adam's moments."""

    w: jax.Array
    moments: optax.OptState


def variables(image: jax.Array) -> jax.Array:
    """The w of an image."""
    return jax.scipy.special.logit(jnp.clip(image, EDGE, 1 - EDGE)) / 2


def begin(image: jax.Array) -> Descent:
    """A descent that starts at `image`."""
    return Descent(variables(image), optax.scale_by_adam().init(image))


def pixels(w: jax.Array, origin: jax.Array) -> jax.Array:
    """The image of `w`. Values that only rounding or `EDGE` moved from `origin` stay exactly."""
    image = jax.nn.sigmoid(2 * w)
    return jnp.where(jnp.abs(image - origin) > 2 * EDGE, image, origin)


def descend(descent: Descent, gradient: jax.Array, rate: jax.Array) -> Descent:
    """One step of Adam at learning rate `rate`, given the loss's gradient in pixels."""
    update, moments = optax.scale_by_adam().update(gradient * _slope(descent.w), descent.moments)
    return Descent(descent.w - rate * update, moments)


def stride(descent: Descent, gradient: jax.Array, size: jax.Array) -> Descent:
    """`descend`, with a rate for each variable that moves its pixel by about `size`.

    One rate cannot suit all: a black pixel starts at w = -7, hundreds of steps of 0.01 from any
    visible change, while the same step is too coarse for a grey pixel of a fragile model.
    Adam's memory is short here, to suit runs of a hundred steps.
    """
    adam = optax.scale_by_adam(b1=0.6, b2=0.9, eps=1e-12)
    update, moments = adam.update(gradient, descent.moments)
    change = jnp.sign(update) * jnp.log1p(2 * size * jnp.abs(update) / _slope(descent.w)) / 2
    limit = -variables(jnp.float32(0))
    return Descent(jnp.clip(descent.w - change, -limit, limit), moments)


def _slope(w: jax.Array) -> jax.Array:
    return 0.5 / jnp.cosh(w) ** 2
