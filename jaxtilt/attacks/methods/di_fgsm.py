"""Diverse inputs: gradients of copies that are resized and padded at random."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Float

from jaxtilt.attacks.protocol import Attack, Distance
from jaxtilt.attacks.steps.momentum import with_momentum
from jaxtilt.attacks.steps.surrogates import area
from jaxtilt.checks import number
from jaxtilt.core.noise import uniform
from jaxtilt.core.shapes import Image, Key, Scalar


def di_fgsm(
    epsilon: Distance,
    norm: str = "linf",
    *,
    steps: int = 10,
    step_size: Distance | None = None,
    decay: float = 1.0,
    probability: float = 0.5,
    smallest: float = 0.9,
) -> Attack:
    """M-DI²-FGSM, for transfer: `mi_fgsm` on a copy that is shrunk and placed on black at random.

    Xie et al., "Improving Transferability of Adversarial Examples with Input Diversity" (2019).

    Args:
        epsilon, norm, steps, step_size: see `mi_fgsm`.
        decay: of the momentum. At 0 this is DI²-FGSM.
        probability: that a step's copy is transformed.
        smallest: the least share of each side that a copy keeps.
    """
    transform = Partial(
        _resized_and_padded,
        number("probability", probability, 0, 1),
        number("smallest", smallest, 0, 1, strict=True),
    )
    return with_momentum(
        transform, epsilon, norm, steps=steps, copies=1, step_size=step_size, decay=decay
    )


def _resized_and_padded(probability: Scalar, smallest: Scalar, key: Key, image: Image) -> Image:
    rows, columns = area(image)
    chance, size, top, left = uniform(key, (4,))
    share = smallest + (1 - smallest) * size
    copy = jnp.einsum("ai,ij...->aj...", _shrinking(rows, share, top), image)
    copy = jnp.einsum("bj,aj...->ab...", _shrinking(columns, share, left), copy)
    return jnp.where(chance < probability, copy, image)


def _shrinking(side: int, share: Scalar, place: Scalar) -> Float[jax.Array, "side side"]:
    """The matrix that interpolates one axis down to `share` of it, at a `place` from 0 to 1."""
    length = jnp.maximum(jnp.floor(share * side), 1)
    inside = jnp.arange(side) - jnp.floor(place * (side - length + 1))
    source = jnp.clip((inside + 0.5) * side / length - 0.5, 0, side - 1)
    weights = jnp.maximum(1 - jnp.abs(source[:, None] - jnp.arange(side)), 0)
    return weights * ((inside >= 0) & (inside < length))[:, None]
