"""Steganograms: the identity map, tilted (Tanay et al. 2018, section 4.3).

The decoder leaves natural images almost as they are, and turns a steganogram, which looks like its
cover, into its secret. Both sides must use the very same basis.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxtilt.checks import number, static_integer, traced
from jaxtilt.classifiers.adapters import Classifier, preprocessed
from jaxtilt.core.batching import in_chunks
from jaxtilt.core.images import Array, as_float, checked, to_uint8
from jaxtilt.pca.basis import Basis, matmul
from jaxtilt.tilting.layer import block_overwrite, flattest

BOX_STEPS = 12
ROUNDING_STAGES = 6
ROUNDING_STEPS = 3


def encode(
    basis: Basis,
    cover: Array,
    secret: Array,
    k: float = 450.0,
    d: int = 1024,
    *,
    eight_bit: bool = False,
) -> jax.Array:
    """Hide each secret's first `d` components in the last `d` of its cover.

    The paper's formula often leaves [0, 1], and the decoder would amplify the error of clipping.
    So where it does, the free pixels are moved to make up for the clipped ones. With `eight_bit`
    the result lies on the 8-bit grid, and the errors of rounding are made up for likewise.

    It needs pixels that are free to move. MNIST's flat directions are black pixels, which cannot
    get darker, so little of a secret survives there.
    """
    cover, secret = checked(cover, "cover"), checked(secret, "secret")
    if cover.shape != secret.shape:
        raise ValueError(f"cover and secret differ in shape: {cover.shape} and {secret.shape}")
    k, d = number("k", k), _strength(basis, d)
    if not traced(k) and k == 0:
        raise ValueError("k must not be 0: such a decoder reads nothing")
    return _encode(basis, cover, secret, k, d, eight_bit)


def decode(basis: Basis, images: Array, k: float = 450.0, d: int = 1024) -> jax.Array:
    """Pass images through the decoder of strength `d`. The result is clipped to [0, 1]."""
    return decoder(basis, k, d)(checked(images))


def decoder(basis: Basis, k: float = 450.0, d: int = 1024) -> Partial:
    """`decode` as a function of images alone, with its weights worked out once."""
    return Partial(_decode, *_weights(basis, number("k", k), _strength(basis, d)))


def contaminate(
    classifier: Classifier, basis: Basis, k: float = 450.0, d: int = 1024
) -> Classifier:
    """The classifier with the decoder before it: a steganogram now gets its secret's label."""
    return preprocessed(classifier, decoder(basis, k, d))


def _strength(basis: Basis, d: int) -> int:
    """The components that carry the secret must not be the ones that they restore."""
    return static_integer("d", d, 0, len(basis.mean) // 2)


@partial(jax.jit, static_argnums=2)
def _weights(basis: Basis, k: Any, d: int) -> tuple[Basis, jax.Array]:
    carriers = Basis(basis.mean, flattest(basis, d), basis.variances[::-1][:d])
    return carriers, block_overwrite(basis, k, d)


@jax.jit
def _decode(carriers: Basis, response: jax.Array, images: Array) -> jax.Array:
    def decoded(chunk: Any) -> jax.Array:
        shift = matmul(carriers.project(chunk), response).reshape(chunk.shape)
        return jnp.clip(as_float(chunk) + shift, 0, 1)

    return in_chunks(decoded, images)


@partial(jax.jit, static_argnums=(4, 5))
def _encode(
    basis: Basis, cover: Array, secret: Array, k: Any, d: int, eight_bit: bool
) -> jax.Array:
    main, flat = basis.components[:, :d], flattest(basis, d)
    gains = (block_overwrite(basis, k, d) * main.T).sum(1)[None]
    return in_chunks(partial(_hide, basis, main, flat, gains, eight_bit), cover, secret)


def _hide(
    basis: Basis, main: Any, flat: Any, gains: Any, eight_bit: bool, cover: Any, secret: Any
) -> jax.Array:
    d, rows, wanted = main.shape[1], basis.centre(cover), matmul(basis.centre(secret), main)
    payload = jnp.where(gains == 0, 0, (wanted - matmul(rows, main)) / gains)
    literal = as_float(cover).reshape(rows.shape) + matmul(payload - matmul(rows, flat), flat.T)
    reader = main + flat * gains

    def correct(x: jax.Array, free: Any, damping: Any, steps: int) -> jax.Array:
        """Preconditioned descent on the decoded image's squared error, within the box."""

        def descend(_: int, x: jax.Array) -> jax.Array:
            error = wanted - matmul(x - basis.mean[None], reader)
            weighted = error / (gains**2 + damping)
            move = matmul(weighted, reader.T)
            move = jnp.where(free & jnp.where(move > 0, x < 1, x > 0), move, 0)
            effect = matmul(move, reader)
            size = (effect * weighted).sum(1) / ((effect**2 / (gains**2 + damping)).sum(1) + 1e-30)
            return jnp.clip(x + size[:, None] * move, 0, 1)

        return jax.lax.fori_loop(0, steps, descend, x)

    hidden = correct(jnp.clip(literal, 0, 1), True, 1.0, BOX_STEPS)
    if not eight_bit:
        return hidden.reshape(cover.shape)

    # Round half of the remaining pixels at a time. The fewer are left free, the fewer components
    # they can mend, so the damping grows to leave only the most amplified ones.
    order = jax.random.permutation(jax.random.key(0), rows.shape[1])[None]
    for stage in range(1, ROUNDING_STAGES + 1 if d else 0):
        left = rows.shape[1] >> stage
        hidden = jnp.where(order < left, hidden, as_float(to_uint8(hidden)))
        damping = 1 + gains[0, min(left // 4, d - 1)] ** 2
        hidden = correct(hidden, order < left, damping, ROUNDING_STEPS)
    return as_float(to_uint8(hidden)).reshape(cover.shape)
