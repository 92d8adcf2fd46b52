"""The steganogram decoder."""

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
from jaxtilt.stego.strength import Strength, completed


def decode(
    basis: Basis,
    images: ImagesLike,
    k: float | None = None,
    d: int | None = None,
    falloff: float | None = None,
) -> Images:
    """Pass images through the decoder, ``x + Σ gᵢ (qᵢ·(x - μ)) pᵢ`` over i ≤ `d`, and clip.

    The settings and their defaults are `encode`'s.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([0.1, 0.0]))
    >>> decode(basis, jnp.array([[0.25, 0.5], [0.25, 0.5625]]), k=8.0, d=1).tolist()
    [[0.25, 0.5], [0.75, 0.5625]]
    """
    return decoder(basis, k, d, falloff)(checked(images))


def decoder(
    basis: Basis, k: float | None = None, d: int | None = None, falloff: float | None = None
) -> Partial:
    """`decode` as a function of images alone, with its weights worked out once."""
    return Partial(_decode, weights(basis, *completed(basis, k, d, falloff)))


def contaminate(
    classifier: Classifier,
    basis: Basis,
    k: float | None = None,
    d: int | None = None,
    falloff: float | None = None,
) -> Classifier:
    """The classifier with the decoder before it: a steganogram now gets its secret's label."""
    return preprocessed(classifier, decoder(basis, k, d, falloff))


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
