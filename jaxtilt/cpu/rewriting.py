"""Rewrite a user's model so that its gradients run fast on a CPU. Its values stay the same.

XLA's CPU backend is slow at two common things. The gradient of a max-pool costs more than all the
rest of a LeNet. And a convolution runs 9 to 33 times slower inside a loop unless it is NHWC × HWIO,
which JAX's gradients are not. Both are swapped, in the function's jaxpr, for equivalents.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from jaxtilt.core.jaxprs import type_of
from jaxtilt.core.shapes import PyTree
from jaxtilt.cpu import depthwise, pooling, switch
from jaxtilt.cpu.convolution import convolve
from jaxtilt.cpu.training import for_training

# From an equation, a faster function to take its place, if there is one.
Rule = Callable[[JaxprEqn], Callable[..., jax.Array] | None]
Result = TypeVar("Result")


def rewritten(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """``function(*arguments)``, with operations whose reverse-mode gradients are fast."""
    return _call(_gradient_rule, function, *arguments)


def rewritten_for_training(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """`rewritten` for the gradients of the weights, on a batch that all cores share."""
    return _call(_training_rule, function, *arguments)


def in_loop(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """``function(*arguments)`` as a loop's body: every convolution is put in the fast layout."""
    return _call(_layout_rule, jax.jit(function), *arguments)


def _call(rule: Rule, function: Callable[..., Result], *arguments: PyTree) -> Result:
    if not switch.enabled():
        return function(*arguments)
    jaxpr, like = jax.make_jaxpr(function, return_shape=True)(*arguments)
    outputs = jaxpr_as_fun(_rewrite(rule, jaxpr))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(like), outputs)


def _rewrite(rule: Rule, value: Any) -> Any:
    """A jaxpr, or an equation's parameter that may hold some, with its equations swapped.

    What holds nothing to swap stays the same object, so that JAX's caches still know it.
    """
    if type(value) is tuple:
        parts = tuple(_rewrite(rule, part) for part in value)
        return value if _same(parts, value) else parts
    if not hasattr(value, "eqns"):
        return value
    if getattr(value, "jaxpr", value) is not value:
        inner = _rewrite(rule, value.jaxpr)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    equations = [_swap(rule, equation) for equation in value.eqns]
    return value if _same(equations, value.eqns) else value.replace(eqns=equations)


def _swap(rule: Rule, equation: JaxprEqn) -> JaxprEqn:
    if (faster := rule(equation)) is not None:
        (call,) = jax.make_jaxpr(jax.jit(faster))(*(v.aval for v in equation.invars)).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)
    if rule is not _layout_rule and equation.primitive.name.startswith("custom_"):
        return equation
    params = {name: _rewrite(rule, value) for name, value in equation.params.items()}
    same = _same(params.values(), equation.params.values())
    return equation if same else equation.replace(params=params)


def _same(new: Iterable[object], old: Iterable[object]) -> bool:
    return all(first is second for first, second in zip(new, old, strict=True))


def _training_rule(equation: JaxprEqn) -> Callable[..., jax.Array] | None:
    return _gradient_rule(equation, for_training)


def _gradient_rule(
    equation: JaxprEqn, convolution: Callable[..., jax.Array] = convolve
) -> Callable[..., jax.Array] | None:
    rules: dict[str, Rule] = {
        "reduce_window_max": _pool_rule,
        "conv_general_dilated": partial(_convolution_rule, convolution),
    }
    return rules[equation.primitive.name](equation) if equation.primitive.name in rules else None


def _convolution_rule(
    convolution: Callable[..., jax.Array], equation: JaxprEqn
) -> Callable[..., jax.Array] | None:
    """Plain and depthwise two-dimensional convolutions in any layout."""
    p = equation.params
    x, kernel, y = map(type_of, (*equation.invars, *equation.outvars))
    plain = {*p["lhs_dilation"], *p["rhs_dilation"], p["batch_group_count"]} == {1} and x.ndim == 4
    if not plain or not x.dtype == kernel.dtype == y.dtype or not x.size * y.size:
        return None
    if (groups := p["feature_group_count"]) > 1:
        outputs, inputs, *window = (kernel.shape[axis] for axis in p["dimension_numbers"].rhs_spec)
        if (inputs, outputs) != (1, groups) or math.prod(window) > depthwise.LARGEST_WINDOW:
            return None
        convolution = depthwise.convolve
    return _channels_last(
        p, partial(convolution, strides=p["window_strides"], padding=p["padding"])
    )


def _layout_rule(equation: JaxprEqn) -> Callable[..., jax.Array] | None:
    """Any convolution, in the layout that XLA would give it outside a loop."""
    if equation.primitive.name != "conv_general_dilated":
        return None
    *area, channels = range(1, type_of(equation.invars[0]).ndim)
    data, kernel = (0, channels, *area), (channels, channels - 1, *range(len(area)))
    params = equation.params | {
        "dimension_numbers": jax.lax.ConvDimensionNumbers(data, kernel, data)
    }
    if params == equation.params:
        return None
    return _channels_last(equation.params, partial(equation.primitive.bind, **params))


def _channels_last(
    params: Mapping[str, Any], inner: Callable[..., jax.Array]
) -> Callable[..., jax.Array]:
    """A convolution in the layout that `params` give, from one on NHWC images and HWIO kernels."""
    (n, c, *area), (o, i, *window), (out_n, out_c, *out_area) = params["dimension_numbers"]

    def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
        y = inner(x.transpose(n, *area, c), kernel.transpose(*window, i, o))
        return y.transpose(np.argsort([out_n, *out_area, out_c]))

    return convolution


def _pool_rule(equation: JaxprEqn) -> Callable[..., jax.Array] | None:
    """Small windows over floats, without dilation."""
    p, y = equation.params, type_of(equation.outvars[0])
    windows = pooling.Windows(p["window_dimensions"], p["window_strides"], p["padding"])
    plain = {*p["base_dilation"], *p["window_dilation"]} == {1} and y.size
    floats = jnp.issubdtype(y.dtype, jnp.floating)
    if plain and floats and math.prod(windows.sizes) <= pooling.LARGEST_WINDOW:
        return partial(pooling.max_pool, windows)
    return None
