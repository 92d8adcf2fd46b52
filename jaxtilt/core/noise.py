"""Keys and random numbers from an integer hash, for the inner loops of attacks.

JAX's own generator takes ten times as long, and each use adds a loop that XLA has to compile.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt32

from jaxtilt.core.shapes import Count, Key

# The shifts and multipliers of Chris Wellons's 32-bit integer hash, "lowbias32".
ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B))
LAST_SHIFT = 16
# The bits that a float32 in [0, 1) can hold evenly.
FRACTION_BITS = 24


def derived_key(key: Key, first: Count | int, second: Count | int) -> Key:
    """A key of the same kind, which differs for every pair of numbers."""
    head, *middle, tail = jax.random.key_data(key)
    head ^= _hashed(jnp.uint32(first) ^ _hashed(tail))
    tail ^= _hashed(jnp.uint32(second) ^ _hashed(head))
    return jax.random.wrap_key_data(jnp.stack([head, *middle, tail]), impl=jax.random.key_impl(key))


def uniform(key: Key, shape: tuple[int, ...]) -> Float[jax.Array, "*shape"]:
    """Numbers in [0, 1)."""
    head, *_, tail = jax.random.key_data(key)
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits = _hashed(places + _hashed(head ^ _hashed(tail)))
    return (bits >> (32 - FRACTION_BITS)).astype(jnp.int32).astype(jnp.float32) / 2**FRACTION_BITS


def signs(key: Key, shape: tuple[int, ...]) -> Float[jax.Array, "*shape"]:
    """Plus or minus one."""
    return jnp.where(uniform(key, shape) < 0.5, np.float32(-1), np.float32(1))


def normal(key: Key, shape: tuple[int, ...]) -> Float[jax.Array, "*shape"]:
    """Standard normal numbers."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - (1 - 2**-FRACTION_BITS))


@jax.jit
def _hashed(bits: UInt32[jax.Array, "*shape"]) -> UInt32[jax.Array, "*shape"]:
    for shift, factor in ROUNDS:
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> LAST_SHIFT)
