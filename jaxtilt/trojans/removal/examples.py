"""An endless supply of examples from a few hundred images. The model itself labels them."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import ImagesLike, Key
from jaxtilt.training.augmentation import augment

Batch = Float[np.ndarray, " batch *image"]

# The largest shift, as a share of the image's side.
SHIFT = 0.1
# Images are mirrored if that keeps this share of the answers, as for photographs but not digits.
KEPT_BY_MIRRORING = 0.6
MIRRORED_IMAGES = 128
# This share of a mixed batch has a second image faded in, by up to a half.
MIXED = 0.5

_augment = jax.jit(augment, static_argnames=("flip", "shift", "rotation"))


@dataclass(frozen=True)
class Examples:
    """Draws shifted and perhaps mirrored copies of `images`. Every draw advances `random`."""

    images: np.ndarray
    flip: bool
    shift: int
    random: np.random.Generator

    @classmethod
    def of(cls, key: Key, model: Model, images: ImagesLike) -> Self:
        """With the changes that suit these images. Flat ones are only mixed."""
        images, random = (
            np.asarray(images),
            np.random.default_rng(jax.random.key_data(key).tolist()),
        )
        if images.ndim not in (3, 4):
            return cls(images, False, 0, random)
        few = images[:MIRRORED_IMAGES]
        kept = predict(model, few).argmax(1) == predict(model, few[:, :, ::-1]).argmax(1)
        flip = bool(kept.mean() >= KEPT_BY_MIRRORING)
        return cls(images, flip, int(SHIFT * min(images.shape[1:3])), random)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one image."""
        return self.images.shape[1:]

    def draw(self, count: int) -> Batch:
        """Natural images, as floats."""
        chosen = self.images[self.random.integers(len(self.images), size=count)]
        key = jax.random.key(self.random.integers(2**31))
        moved = _augment(key, chosen, flip=self.flip, shift=self.shift, rotation=0)
        return np.asarray(as_float(moved))

    def mixed(self, count: int) -> Batch:
        """Also images between two classes, which show where the model's boundaries lie."""
        shares = self.random.uniform(0, 0.5, count) * (self.random.random(count) < MIXED)
        shares = per_image(shares, self.shape)
        return (1 - shares) * self.draw(count) + shares * self.draw(count)


def per_image(values: Float[np.ndarray, " batch"], shape: tuple[int, ...]) -> Batch:
    """One factor for each image of this shape."""
    return values.astype(np.float32).reshape(-1, *(1,) * len(shape))
