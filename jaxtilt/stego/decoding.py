"""The steganogram decoder."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Float

from jaxtilt.classifiers.adapters import Classifier, preprocessed
from jaxtilt.core.batching import in_chunks
from jaxtilt.core.images import as_float, checked
from jaxtilt.core.shapes import Images, ImagesLike
from jaxtilt.pca.basis import Basis
from jaxtilt.stego.strength import ROUNDING_NOISE, Strength, completed

# A gate looks at this share of the carriers, from the flattest on.
GATE_SHARE = 1 / 64


def decode(
    basis: Basis,
    images: ImagesLike,
    k: float | None = None,
    d: int | None = None,
    falloff: float | None = None,
    *,
    gated: bool = False,
) -> Images:
    """Pass images through the decoder, ``x + Σ gᵢ (qᵢ·(x - μ)) pᵢ`` over i ≤ `d`, and clip.

    The settings and their defaults are `encode`'s. A `gated` decoder is not the paper's, and not
    linear: it leaves an image as it is unless its flattest components are far larger than natural
    ones. So it costs no accuracy, and gradients at natural images do not show it.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([0.1, 0.0]))
    >>> decode(basis, jnp.array([[0.25, 0.5], [0.25, 0.5625]]), k=8.0, d=1).tolist()
    [[0.25, 0.5], [0.75, 0.5625]]
    """
    return decoder(basis, k, d, falloff, gated=gated)(checked(images))


def decoder(
    basis: Basis,
    k: float | None = None,
    d: int | None = None,
    falloff: float | None = None,
    *,
    gated: bool = False,
) -> Partial:
    """`decode` as a function of images alone, with its weights worked out once."""
    made = weights(basis, *completed(basis, k, d, falloff))
    return Partial(_decode_gated if gated else _decode, made)


def contaminate(
    classifier: Classifier,
    basis: Basis,
    k: float | None = None,
    d: int | None = None,
    falloff: float | None = None,
    *,
    gated: bool = False,
) -> Classifier:
    """The classifier with the decoder before it: a steganogram now gets its secret's label."""
    return preprocessed(classifier, decoder(basis, k, d, falloff, gated=gated))


class Weights(NamedTuple):
    """The decoder's pᵢ, qᵢ and gᵢ."""

    leading: Basis
    flattest: Basis
    gains: Float[jax.Array, " d"]


@partial(jax.jit, static_argnums=2)
def weights(basis: Basis, k: float, d: int, falloff: float) -> Weights:
    """The weights of the decoder with these checked settings."""
    return Weights(basis.leading(d), basis.flattest(d), Strength(k, d, falloff).gains(basis))


@jax.jit
def _decode(weights: Weights, images: ImagesLike) -> Images:
    def decoded(chunk: ImagesLike) -> Images:
        shift = weights.leading.combine(weights.flattest.project(chunk) * weights.gains[None])
        return jnp.clip(as_float(chunk) + shift.reshape(chunk.shape), 0, 1)

    return in_chunks(decoded, images)


@jax.jit
def _decode_gated(weights: Weights, images: ImagesLike) -> Images:
    """The gate opens halfway, by ratio, between a natural image's energy and a steganogram's."""
    count = math.ceil(GATE_SHARE * len(weights.gains))
    carriers = weights.flattest.leading(count)
    natural = jnp.maximum(carriers.variances, ROUNDING_NOISE).sum()
    payload = (2 * weights.leading.variances[:count] / weights.gains[:count] ** 2).sum()
    energies = in_chunks(lambda chunk: (carriers.project(chunk) ** 2).sum(1), images)
    is_open = jnp.expand_dims(energies > jnp.sqrt(natural * payload), range(1, images.ndim))
    return jnp.where(is_open, _decode(weights, images), as_float(images))
