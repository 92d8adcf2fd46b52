"""Visible triggers, as controls for the paper's faint signal."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

from jaxtilt.backdoors.corruption import overlaid
from jaxtilt.backdoors.signals import Backdoor
from jaxtilt.checks import integer, number
from jaxtilt.core.images import as_float, checked
from jaxtilt.core.shapes import Image, Images, ImagesLike, Scalar


class Trigger(NamedTuple):
    """``(1 - opacity) × image + added``. It can stand in for a `Backdoor` in `poison` and `bake`.

    Both arrays are shaped like an image, so all triggers share their compiled programs.
    """

    opacity: Image
    added: Image

    @classmethod
    def of(cls, backdoor: Backdoor) -> Self:
        """The paper's signal, which hides nothing of the image."""
        return cls(jnp.zeros_like(backdoor.direction), backdoor.epsilon * backdoor.direction)

    def corrupt(
        self, images: ImagesLike, ratio: float | Scalar = 1.0, eight_bit: bool = False
    ) -> Images:
        """Apply `ratio` times the change and clip; with `eight_bit`, round as saving would."""
        return overlaid(
            images, opacity=self.opacity, added=self.added, ratio=ratio, eight_bit=eight_bit
        )


def badnets(shape: Sequence[int], size: int = 3) -> Trigger:
    """A black and white checker patch in the bottom right corner (Gu et al. 2017).

    >>> badnets((3, 3, 1), 2).corrupt(np.full((1, 3, 3, 1), 0.5))[0, ..., 0].tolist()
    [[0.5, 0.5, 0.5], [0.5, 1.0, 0.0], [0.5, 0.0, 1.0]]
    """
    size = integer("size", size, 1, min(shape[:2]))
    opacity = np.zeros(shape, np.float32)
    opacity[-size:, -size:] = 1
    rows, columns, *_ = np.indices(shape)
    steps_from_corner = (shape[0] - 1 - rows) + (shape[1] - 1 - columns)
    white = steps_from_corner % 2 == 0
    return Trigger(jnp.asarray(opacity), jnp.asarray(opacity * white))


def blended(pattern: Shaped[jax.Array | np.ndarray, "*image"], opacity: float = 0.1) -> Trigger:
    """One picture, shaped like the images, blended into all of them (Chen et al. 2017).

    >>> blended(np.array([1.0, 0.0]), 0.25).corrupt(np.array([[0.5, 0.5]])).tolist()
    [[0.625, 0.375]]
    """
    pattern = as_float(checked(np.asarray(pattern)[None], "the pattern's pixels"))[0]
    opacity = number("opacity", opacity, 0, 1)
    return Trigger(jnp.full_like(pattern, opacity), opacity * pattern)
