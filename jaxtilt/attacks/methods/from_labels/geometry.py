"""From a direction and a radius to a perturbation that is short in each norm.

The direction has a root mean square of 1, and tends to the boundary's normal. Each norm has its own
best perturbation for a given normal: the normal itself in L2, its signs in L∞, and its largest
values in L1 and L0. The search goes over to those gradually, as the normal becomes known.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtilt.attacks.methods.from_labels import constants
from jaxtilt.attacks.steps.windows import picture
from jaxtilt.core.shapes import Image, Scalar
from jaxtilt.norms import Norm
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.linf import LINF
from jaxtilt.norms.thresholds import bisect


def ray(
    norm: Norm, origin: Image, direction: Image, radius: Scalar, progress: Scalar, most_gain: Scalar
) -> Callable[[Image], Image]:
    """The image at `radius`, as a function of directions near this one.

    In L∞, the direction is multiplied by at most `most_gain` before it is clipped to the radius.
    """

    def placed(delta: Image) -> Image:
        return jnp.clip(origin + delta, 0, 1)

    if norm is L2:
        return lambda near: placed(radius * near)
    if norm is LINF:
        first, last = constants.FIRST_HARDNESS, constants.LAST_HARDNESS
        gain = jnp.minimum(radius * (first + (last - first) * progress), most_gain)
        return lambda near: placed(jnp.clip(gain * near, -radius, radius))

    # Shrink all values by a threshold and amplify the rest, to reach as far along the normal.
    span = constants.SPARSE_FROM - constants.DENSE_UNTIL
    sparsity = jnp.clip((progress - constants.DENSE_UNTIL) / span, 0, 1)
    gain = radius * jnp.maximum(constants.LAST_GAIN / radius, 1) ** sparsity

    def shrunk(near: Image, threshold: Scalar) -> Image:
        return placed(gain * (near - jnp.clip(near, -threshold, threshold)))

    def reach(image: Image) -> Scalar:
        return jnp.sum((image - origin) * direction)

    needed = reach(placed(radius * direction))
    top = jnp.abs(direction).max()
    threshold = bisect(lambda level: reach(shrunk(direction, level)) > needed, top)[0]
    return lambda near: shrunk(near, threshold)


def focus(delta: Image) -> Image:
    """How strong probes should be at each place: a model reads some parts of an image most."""
    energy = jnp.mean(picture(delta) ** 2, axis=-1)
    vertical, horizontal = (_places(side) for side in energy.shape)
    energy = _blur(vertical) @ energy @ _blur(horizontal).T
    energy = energy / (energy.mean() + 1e-30) + constants.FOCUS_FLOOR
    off_centre = vertical[:, None] ** 2 + horizontal[None] ** 2
    strength = jnp.exp(constants.FOCUS * jnp.log(energy) - constants.CENTRE * off_centre)
    return jnp.broadcast_to(strength[..., None], picture(delta).shape).reshape(delta.shape)


def _places(side: int) -> Float[np.ndarray, " side"]:
    return (np.arange(side, dtype=np.float32) + 0.5) / side - 0.5


def _blur(places: Float[np.ndarray, " side"]) -> Float[np.ndarray, "side side"]:
    weights = np.exp(-(np.subtract.outer(places, places) ** 2) / (2 * constants.BLUR**2))
    # Weights so small that products with them are denormal would only cost time.
    weights = np.where(weights > 1e-6, weights, 0)
    return weights / weights.sum(1, keepdims=True)
