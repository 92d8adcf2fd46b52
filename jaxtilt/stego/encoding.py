"""Making steganograms that are valid images."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxtilt.checks import traced
from jaxtilt.core.batching import in_chunks
from jaxtilt.core.images import as_float, checked, flatten, to_uint8
from jaxtilt.core.shapes import Images, ImagesLike, Scalar
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.matrices import Dense, Pairs
from jaxtilt.stego.decoding import weights
from jaxtilt.stego.strength import completed

# The steps of descent that make up for clipping.
BOX_STEPS = 12
# Each stage rounds half of the pixels that are left, and takes some steps to make up for it.
ROUNDING_STAGES = 6
ROUNDING_STEPS = 3
# How many free pixels it takes to mend one component.
PIXELS_PER_COMPONENT = 4


def encode(
    basis: Basis,
    cover: ImagesLike,
    secret: ImagesLike,
    k: float | None = None,
    d: int | None = None,
    falloff: float | None = None,
    *,
    eight_bit: bool = False,
) -> Images:
    """Hide each secret's first `d` components in the last `d` of its cover.

    The cover's coordinate along each qᵢ is set to ``pᵢ·(secret - cover) / gᵢ``.

    That is the paper's formula. It often leaves [0, 1], and the decoder would amplify the error of
    clipping. So where it does, the free pixels are moved to make up for the clipped ones. With
    `eight_bit` the result lies on the 8-bit grid, and the errors of rounding are made up for
    likewise.

    With a dense basis, the settings of `Strength` default to the paper's: k=450, d=1024 and
    falloff=1. With a separable one, `choose` fills them in.

    It needs pixels that are free to move. MNIST's flat directions are black pixels, which cannot
    get darker, so little of a secret survives there.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([0.1, 0.0]))
    >>> encode(basis, jnp.array([[0.25, 0.5]]), jnp.array([[0.75, 0.5]]), k=8.0, d=1).tolist()
    [[0.25, 0.5625]]

    Reference: Tanay, Andrews and Griffin, "Built-in Vulnerabilities to Imperceptible Adversarial
    Perturbations" (2018), section 4.3.
    """
    cover, secret = checked(cover, "cover"), checked(secret, "secret")
    if cover.shape != secret.shape:
        raise ValueError(f"cover and secret differ in shape: {cover.shape} and {secret.shape}")
    strength = completed(basis, k, d, falloff)
    if not traced(strength.k) and strength.k == 0:
        raise ValueError("k must not be 0: such a decoder reads nothing")
    return _encode(basis, cover, secret, *strength, eight_bit)


class _Target(NamedTuple):
    """What some steganograms should decode to.

    Attributes:
        mean, gains: μ and the gᵢ.
        reader: the ``pᵢ + gᵢ qᵢ``, along which an image has the coordinates of its decoded form.
        coordinates: those of the secrets.
    """

    mean: Float[jax.Array, " m"]
    gains: Float[jax.Array, " d"]
    reader: Dense | Pairs
    coordinates: Float[jax.Array, "batch d"]


@partial(jax.jit, static_argnums=(4, 6))
def _encode(
    basis: Basis,
    covers: ImagesLike,
    secrets: ImagesLike,
    k: Scalar,
    d: int,
    falloff: Scalar,
    eight_bit: bool,
) -> Images:
    leading, flattest, gains = weights(basis, k, d, falloff)
    reader = basis.tilted(gains)

    def hidden(cover: ImagesLike, secret: ImagesLike) -> Images:
        wanted = leading.project(secret)
        payload = jnp.where(gains[None] == 0, 0, (wanted - leading.project(cover)) / gains[None])
        rows = flatten(as_float(cover)) + flattest.combine(payload - flattest.project(cover))

        target = _Target(mean=basis.mean, gains=gains, reader=reader, coordinates=wanted)
        rows = _mended(target, jnp.clip(rows, 0, 1), free=True, damping=1.0, steps=BOX_STEPS)
        return (_rounded(target, rows) if eight_bit else rows).reshape(cover.shape)

    return in_chunks(hidden, covers, secrets)


def _mended(
    target: _Target,
    rows: Float[jax.Array, "batch m"],
    *,
    free: Bool[jax.Array, "1 m"] | bool,
    damping: Scalar | float,
    steps: int,
) -> Float[jax.Array, "batch m"]:
    """Move the `free` pixels within [0, 1], by descent on the decoded images' squared errors.

    Component i counts ``1 / (gᵢ² + damping)`` times, and each step has the length that is best for
    that weighted sum.
    """
    importance = 1 / (target.gains[None] ** 2 + damping)

    def descend(_: int, x: jax.Array) -> jax.Array:
        errors = importance * (
            target.coordinates - target.reader.coordinates(x - target.mean[None])
        )
        direction = target.reader.combine(errors)
        direction = jnp.where(free & jnp.where(direction > 0, x < 1, x > 0), direction, 0)
        effect = target.reader.coordinates(direction)
        step = (effect * errors).sum(1) / ((importance * effect**2).sum(1) + 1e-30)
        return jnp.clip(x + step[:, None] * direction, 0, 1)

    return jax.lax.fori_loop(0, steps, descend, rows)


def _rounded(target: _Target, rows: Float[jax.Array, "batch m"]) -> Float[jax.Array, "batch m"]:
    """Round to 8 bits in stages, and after each let the pixels not yet rounded mend the error.

    The fewer are left free, the fewer components they can mend, so the damping grows to leave only
    the most amplified ones.
    """
    size, d = rows.shape[1], len(target.gains)
    if d == 0:
        return as_float(to_uint8(rows))
    ranks = jax.random.permutation(jax.random.key(0), size)[None]
    for stage in range(1, ROUNDING_STAGES + 1):
        left = size // 2**stage
        free = ranks < left
        rows = jnp.where(free, rows, as_float(to_uint8(rows)))
        damping = 1 + target.gains[min(left // PIXELS_PER_COMPONENT, d - 1)] ** 2
        rows = _mended(target, rows, free=free, damping=damping, steps=ROUNDING_STEPS)
    return as_float(to_uint8(rows))
