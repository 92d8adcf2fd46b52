"""Rewrite a user's model so that its input gradient runs fast on a CPU. Its values stay the same.

XLA's CPU backend is slow at two common things. The gradient of a max-pool costs more than all the
rest of a LeNet, and that of a convolution runs 9 to 33 times slower inside a loop. Both operations
are swapped, in the model's jaxpr, for equivalents with a better derivative.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxtilt.models.convolution import convolve


def rewritten(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """``function(x)``, computed with the faster operations."""
    return jaxpr_as_fun(_rewrite(jax.make_jaxpr(function)(x)))(x)[0]


def _rewrite(value: Any) -> Any:
    """A jaxpr, or an equation's parameter that may hold some, with its equations swapped."""
    if type(value) is tuple:
        return tuple(map(_rewrite, value))
    if not hasattr(value, "eqns"):
        return value
    if getattr(value, "jaxpr", value) is not value:
        return value.replace(jaxpr=_rewrite(value.jaxpr))
    return value.replace(eqns=[_swap(equation) for equation in value.eqns])


def _swap(equation: Any) -> Any:
    name = equation.primitive.name
    if name.startswith("custom_"):
        return equation
    faster = _RULES[name](equation) if name in _RULES else None
    if faster is None:
        return equation.replace(params={k: _rewrite(v) for k, v in equation.params.items()})
    (call,) = jax.make_jaxpr(jax.jit(faster))(*(v.aval for v in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _convolution_rule(equation: Any) -> Callable[..., jax.Array] | None:
    """Plain two-dimensional convolutions in any layout."""
    p, (x, kernel), (y,) = equation.params, equation.invars, equation.outvars
    extras = {
        *p["lhs_dilation"],
        *p["rhs_dilation"],
        p["feature_group_count"],
        p["batch_group_count"],
    }
    if extras != {1} or x.aval.ndim != 4 or not x.aval.dtype == kernel.aval.dtype == y.aval.dtype:
        return None
    (n, c, *area), (o, i, *window), (out_n, out_c, *out_area) = p["dimension_numbers"]

    def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
        x, kernel = x.transpose(n, *area, c), kernel.transpose(*window, i, o)
        y = convolve(x, kernel, p["window_strides"], p["padding"])
        return y.transpose(np.argsort([out_n, *out_area, out_c]))

    return convolution


def _pool_rule(equation: Any) -> Callable[..., jax.Array] | None:
    """Windows that tile their input, without overlap or padding."""
    p = equation.params
    window = tuple(p["window_dimensions"])
    plain = not np.any(p["padding"]) and {*p["base_dilation"], *p["window_dilation"]} == {1}
    if plain and window == tuple(p["window_strides"]) and math.prod(window) <= 16:
        return partial(_max_pool, window)
    return None


def _tiles(window: tuple[int, ...], x: jax.Array) -> jax.Array:
    """Every axis split in two: which window, and the place within it."""
    counts = [size // width for size, width in zip(x.shape, window, strict=True)]
    x = x[tuple(slice(count * width) for count, width in zip(counts, window, strict=True))]
    return x.reshape([size for pair in zip(counts, window, strict=True) for size in pair])


def _candidates(window: tuple[int, ...], x: jax.Array) -> list[jax.Array]:
    tiles = _tiles(window, x)
    places = np.ndindex(*window)
    return [tiles[tuple(part for i in place for part in (slice(None), i))] for place in places]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _max_pool(window: tuple[int, ...], x: jax.Array) -> jax.Array:
    return jax.tree.reduce(jnp.maximum, _candidates(window, x))


@_max_pool.defjvp
def _max_pool_jvp(
    window: tuple[int, ...], primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """As in XLA, a tie's gradient goes to the window's first maximum."""
    peak = _max_pool(window, *primals)
    first = jnp.zeros(peak.shape, jnp.int8)
    for place, value in reversed(list(enumerate(_candidates(window, *primals)))):
        first = jnp.where(value == peak, np.int8(place), first)
    # Without the barrier, XLA finds the maximum again for every value of the window.
    peak, first = jax.lax.optimization_barrier((peak, first))
    within = tuple(range(1, 2 * len(window), 2))
    places = np.arange(math.prod(window), dtype=np.int8).reshape(window)
    chosen = jnp.expand_dims(first, within) == np.expand_dims(places, [i - 1 for i in within])
    return peak, jnp.where(chosen, _tiles(window, *tangents), 0).sum(within, peak.dtype)


_RULES = {"reduce_window_max": _pool_rule, "conv_general_dilated": _convolution_rule}
