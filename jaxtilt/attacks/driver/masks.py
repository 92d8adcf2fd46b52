"""Reading `mask=`: which values of which images an attack may change."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jaxtilt.checks import traced
from jaxtilt.core.images import Array
from jaxtilt.core.shapes import AnyArray

# A mask that was read from a picture is 0 and 255.
WHITE = 255


def as_mask(mask: Array | None, shape: tuple[int, ...]) -> Bool[AnyArray, " batch *image"] | None:
    """Booleans of the images' `shape`. A mask for all of them is not copied for each.

    A mask broadcasts against the images, as in NumPy. For images with channels it may also leave
    that axis out, as ``(rows, columns)`` or ``(images, rows, columns)``.

    >>> as_mask(np.eye(2), (5, 2, 2, 3)).sum((1, 2, 3)).tolist()
    [6, 6, 6, 6, 6]
    """
    if mask is None:
        return None
    if traced(mask):
        return jnp.broadcast_to(mask.astype(bool).reshape(_reading(mask.shape, shape)), shape)
    mask = np.asarray(mask)
    if mask.dtype != bool:
        numeric = mask.dtype.kind in "iuf"
        if not numeric or not any(np.isin(mask, (0, on)).all() for on in (1, WHITE)):
            raise ValueError(
                "mask must be true where a value may change and false elsewhere: booleans, "
                f"0 and 1, or 0 and {WHITE}"
            )
        mask = mask.astype(bool)
    return np.broadcast_to(mask.reshape(_reading(mask.shape, shape)), shape)


def _reading(given: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The mask's shape with an axis for each of the images'."""
    forms = [given]
    if len(shape) == 4 and len(given) in (2, 3):
        forms = [(*given, 1)] if len(given) == 2 else [given, (*given, 1)]
    padded = {(1,) * (len(shape) - len(form)) + form for form in forms if len(form) <= len(shape)}
    fitting = [form for form in padded if all(map(lambda a, b: a in (1, b), form, shape))]
    if not given or not fitting:
        raise ValueError(
            f"a mask of shape {given} does not fit images of shape {shape}; give one value for "
            "each channel, each pixel or each value, for all images or for each, channels last"
        )
    if len(fitting) > 1:
        raise ValueError(
            f"a mask of shape {given} could be one for all images or one for each; "
            "write mask[None] or mask[..., None]"
        )
    return fitting[0]
