"""What all backdoor triggers have in common, whether faint or visible."""

from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp

from jaxtilt.core.images import as_float, checked, to_uint8
from jaxtilt.core.shapes import Image, Images, ImagesLike, Scalar


class Corruption(Protocol):
    """What `poison` and `bake` take: a `Backdoor`, a `Trigger` or any pytree with this method."""

    def corrupt(
        self, images: ImagesLike, ratio: float | Scalar = 1.0, eight_bit: bool = False
    ) -> Images:
        """The images with `ratio` times the mark; with `eight_bit`, rounded as saving would."""


def overlaid(
    images: ImagesLike, *, opacity: Image, added: Image, ratio: float | Scalar, eight_bit: bool
) -> Images:
    """`images`, moved `ratio` of the way to ``(1 - opacity) × images + added``, and clipped."""
    images = checked(images)
    if images.shape[1:] != added.shape:
        raise ValueError(f"the signal has shape {added.shape}, but the images {images.shape[1:]}")
    return _overlaid(images, opacity, added, ratio, eight_bit)


@partial(jax.jit, static_argnums=4)
def _overlaid(
    images: ImagesLike, opacity: Image, added: Image, ratio: Scalar, eight_bit: bool
) -> Images:
    images = as_float(images)
    changed = jnp.clip(images + ratio * (added[None] - opacity[None] * images), 0, 1)
    return as_float(to_uint8(changed)) if eight_bit else changed
