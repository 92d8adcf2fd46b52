"""Keeping padding from a model outside JAX, where each image is a query that someone pays for.

Compiled code runs batches of one size, whose rows are not all wanted. The wanted ones are sent in
batches whose sizes are the binary digits of their number, so a few shapes serve every count.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from jaxtilt.core.shapes import Flag, PyTree


def if_wanted(function: Callable[..., jax.Array], wanted: Flag, *arguments: PyTree) -> jax.Array:
    """``function(*arguments)``, or NaN without a call, also row by row under ``vmap``.

    `function` must take all traced values as arguments. The result has no derivative.

    >>> jax.vmap(partial(if_wanted, jnp.square))(jnp.array([True, False]), jnp.ones(2)).tolist()
    [1.0, nan]
    """
    like = jax.eval_shape(function, *arguments)
    nothing = partial(jnp.full, fill_value=jnp.nan, dtype=like.dtype)

    @jax.custom_batching.custom_vmap
    def one(wanted: Flag, arguments: PyTree) -> jax.Array:
        return jax.lax.cond(wanted, lambda: function(*arguments), lambda: nothing(like.shape))

    @one.def_vmap
    def many(size: int, batched: PyTree, wanted: Flag, arguments: PyTree) -> tuple[jax.Array, bool]:
        wanted = jnp.broadcast_to(wanted, size)
        order, count = jnp.argsort(~wanted), wanted.sum()

        def row(number: jax.Array) -> jax.Array:
            own = jax.tree.map(lambda x, rows: x[number] if rows else x, arguments, batched[1])
            return function(*own)

        def fill(part: int, results: jax.Array) -> jax.Array:
            rows = jax.lax.dynamic_slice_in_dim(order, count - count % (2 * part), part)
            return results.at[rows].set(jax.vmap(row)(rows))

        results = nothing((size, *like.shape))
        for part in (1 << digit for digit in range(size.bit_length())):
            results = jax.lax.cond(count & part > 0, partial(fill, part), lambda x: x, results)
        return results, True

    return one(wanted, arguments)
