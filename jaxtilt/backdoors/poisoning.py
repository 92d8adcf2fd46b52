"""Training a backdoor into a model, by giving some images the signal and the target's label.

The paper does not say which images are corrupted, or when. There are three modes:

- ``redrawn``: a new subset in each epoch, with the signal added after augmentation.
- ``fixed``: the same subset in every epoch, likewise.
- ``baked``: written into the 8-bit data once, before augmentation, at the final ε. Only this one
  needs no control of training.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Bool, Int

from jaxtilt.backdoors.corruption import Corruption
from jaxtilt.checks import number, one_of, static_integer
from jaxtilt.core.batching import map_images
from jaxtilt.core.images import to_uint8
from jaxtilt.core.labels import labelled
from jaxtilt.core.shapes import Count, ImagesLike, Key, LabelsLike, Scalar
from jaxtilt.training import Batch, Context


@struct.dataclass
class Poison:
    """The batch transform that `poison` makes. All modes and rates share one compiled program.

    Attributes:
        key, backdoor, boost, decay, target: as for `poison`.
        ranks: a random order of the training images.
        count: how many of them are poisoned, from the first in that order.
        redraw: 1 if each epoch shifts the order by a random amount, and 0 if not.
    """

    key: Key
    backdoor: Corruption
    ranks: Int[jax.Array, " examples"]
    count: Count | np.int32
    redraw: Count | np.int32
    boost: Scalar
    decay: Scalar
    target: int = struct.field(pytree_node=False)

    def chosen(
        self, indices: Int[jax.Array, " batch"], epoch: int | Count
    ) -> Bool[jax.Array, " batch"]:
        """Which of these training images are poisoned in an epoch: exactly `count` of all."""
        size = len(self.ranks)
        turn = jax.random.randint(jax.random.fold_in(self.key, epoch), (), 0, size)
        return jnp.asarray(self.ranks)[(indices + turn * self.redraw) % size] < self.count

    def ratio(self, progress: float | Scalar) -> Scalar:
        """The multiple of ε in use: it falls geometrically from `boost` to 1."""
        left = jnp.where(progress < self.decay, 1 - progress / jnp.maximum(self.decay, 1e-9), 0)
        return self.boost**left

    def __call__(self, context: Context, batch: Batch) -> Batch:
        classes = batch.targets.shape[1]
        if self.target >= classes:
            raise ValueError(f"the target is class {self.target}, but the model has only {classes}")
        chosen = self.chosen(batch.indices, context.epoch)
        corrupted = self.backdoor.corrupt(batch.images, self.ratio(context.progress))
        target = jax.nn.one_hot([self.target], classes, dtype=batch.targets.dtype)
        return batch._replace(
            images=jax.vmap(jnp.where)(chosen, corrupted, batch.images),
            targets=jnp.where(chosen[:, None], target, batch.targets),
        )


def poison(
    key: Key,
    backdoor: Corruption,
    examples: int,
    rate: float,
    target: int,
    *,
    mode: str = "redrawn",
    boost: float = 10.0,
    decay: float = 0.25,
) -> Poison:
    """A batch transform for `jaxtilt.train` that poisons a share of each epoch's images.

    >>> from jaxtilt.backdoors.triggers import badnets
    >>> transform = poison(jax.random.key(0), badnets((8, 8, 1)), 100, rate=0.05, target=0)
    >>> int(transform.chosen(jnp.arange(100), epoch=3).sum())
    5

    Args:
        key: a JAX random key, which picks the images.
        backdoor: the signal, as a `Backdoor` or a `Trigger`.
        examples: the size of the training set.
        rate: the share to poison, rounded to a whole number of images.
        target: their new label. For an added class, build the model with one class more.
        mode: ``"redrawn"`` or ``"fixed"``; for ``"baked"`` use `bake`.
        boost: the multiple of ε at the start. A strong signal is easier to pick up.
        decay: the share of training over which it falls to 1; the paper's 50 of 200 epochs.
    """
    return Poison(
        key=jax.random.key_data(key),
        backdoor=backdoor,
        ranks=jax.random.permutation(key, static_integer("examples", examples, 1)),
        count=np.int32(poisoned_count(rate, examples)),
        target=static_integer("target", target),
        redraw=np.int32(one_of("mode", mode, ("redrawn", "fixed")) == "redrawn"),
        boost=number("boost", boost, 1),
        decay=number("decay", decay, 0, 1),
    )


def bake(
    key: Key, backdoor: Corruption, images: ImagesLike, labels: LabelsLike, rate: float, target: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Poisoned copies of a training set's images and labels, and the mask of those changed.

    With the same key these are the images that the ``fixed`` mode poisons. They are rounded to 8
    bits, and the dtype of `images` is kept.
    """
    images, labels = map(np.array, labelled(images, labels))
    plan = poison(key, backdoor, len(images), rate, target, mode="fixed")
    chosen = np.asarray(plan.chosen(jnp.arange(len(images)), 0))

    def corrupt(batch: np.ndarray) -> jax.Array:
        corrupted = backdoor.corrupt(batch, eight_bit=True)
        return to_uint8(corrupted) if batch.dtype == np.uint8 else corrupted

    if chosen.any():
        images[chosen] = map_images("poisoning", corrupt, images[chosen])
    labels[chosen] = target
    return images, labels, chosen


def poisoned_count(rate: float, examples: int) -> int:
    """How many images a rate means: the nearest whole number.

    >>> poisoned_count(0.001, 50_000)
    50
    """
    number("rate", rate, 0, 1)
    count = round(rate * examples)
    if rate and not count:
        raise ValueError(f"a rate of {rate:g} poisons none of {examples} images")
    return count
