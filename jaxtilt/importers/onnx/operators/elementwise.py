"""Arithmetic, comparisons and activations."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.importers.onnx.operators.protocol import Context, Layout, Operand, Operator

NUMPY_NAMES = {
    "Abs": "abs",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Add": "add",
    "And": "logical_and",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Equal": "equal",
    "Exp": "exp",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Reciprocal": "reciprocal",
    "Round": "round",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tan": "tan",
    "Tanh": "tanh",
    "Where": "where",
    "Xor": "logical_xor",
}
SELU_ALPHA, SELU_GAMMA = 1.6732632423543772, 1.0507009873554805


def _from_numpy(name: str) -> Callable[..., Operand]:
    return lambda on, *inputs: getattr(on.xp, name)(*inputs)


def _folded(name: str) -> Callable[..., Operand]:
    return lambda on, *inputs: reduce(getattr(on.xp, name), inputs)


def _cast(on: Context, x: Operand, *, to: np.dtype, **_float8_options: int | str) -> Operand:
    return x.astype(to if on.xp is np else jax.dtypes.canonicalize_dtype(to))


def _divide(on: Context, x: Operand, y: Operand) -> Operand:
    """Integers round towards zero."""
    return (x - on.xp.fmod(x, y)) // y if jnp.issubdtype(x.dtype, jnp.integer) else x / y


def _power(on: Context, x: Operand, y: Operand) -> Operand:
    """A whole exponent becomes products, which are faster."""
    if isinstance(y, np.ndarray) and y.size == 1 and y.ndim <= x.ndim:
        exponent = float(y.item())
        if exponent.is_integer() and exponent >= 0:
            return x ** int(exponent)
    return on.xp.power(x, y).astype(x.dtype)


def _clip(
    on: Context, x: Operand, min: Operand | float | None = None, max: Operand | float | None = None
) -> Operand:
    """As in PyTorch, a value that lies on a bound keeps its whole gradient."""
    x = x if min is None else on.xp.where(x < min, min, x)
    return x if max is None else on.xp.where(x > max, max, x)


def _is_inf(on: Context, x: Operand, detect_negative: int = 1, detect_positive: int = 1) -> Operand:
    return on.xp.isinf(x) & on.xp.where(x < 0, bool(detect_negative), bool(detect_positive))


def _shrink(on: Context, x: Operand, bias: float = 0.0, lambd: float = 0.5) -> Operand:
    return on.xp.where(on.xp.abs(x) > lambd, x - on.xp.sign(x) * bias, 0)


_FUNCTIONS: dict[str, Callable[..., Operand]] = {
    **{op: _from_numpy(name) for op, name in NUMPY_NAMES.items()},
    "Cast": _cast,
    "Celu": lambda on, x, alpha=1.0: jax.nn.celu(x, alpha),
    "Clip": _clip,
    "Div": _divide,
    "Elu": lambda on, x, alpha=1.0: jax.nn.elu(x, alpha),
    "Erf": lambda on, x: jax.lax.erf(x),
    "Erfc": lambda on, x: jax.lax.erfc(x),  # Not in the standard, but tf2onnx writes it.
    "Gelu": lambda on, x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "HardSigmoid": lambda on, x, alpha=0.2, beta=0.5: jnp.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda on, x: jax.nn.hard_swish(x),
    "Identity": lambda on, x: x,
    "IsInf": _is_inf,
    "LeakyRelu": lambda on, x, alpha=0.01: jnp.where(x > 0, x, alpha * x),
    "Max": _folded("maximum"),
    "Mean": lambda on, *inputs: reduce(on.xp.add, inputs) / len(inputs),
    "Min": _folded("minimum"),
    "Mish": lambda on, x: jax.nn.mish(x),
    "Mod": lambda on, x, y, fmod=0: on.xp.fmod(x, y) if fmod else on.xp.mod(x, y),
    "Pow": _power,
    "PRelu": lambda on, x, slope: jnp.where(x > 0, x, slope * x),
    "Relu": lambda on, x: jax.nn.relu(x),
    "Selu": lambda on, x, alpha=SELU_ALPHA, gamma=SELU_GAMMA: gamma * jax.nn.elu(x, alpha),
    "Shrink": _shrink,
    "Sigmoid": lambda on, x: jax.nn.sigmoid(x),
    "Softplus": lambda on, x: jax.nn.softplus(x),
    "Softsign": lambda on, x: jax.nn.soft_sign(x),
    "Sum": _folded("add"),
    "Swish": lambda on, x, alpha=1.0: x * jax.nn.sigmoid(alpha * x),
    "ThresholdedRelu": lambda on, x, alpha=1.0: jnp.where(x > alpha, x, 0),
}

OPERATORS = {op: Operator(function, Layout.ELEMENTWISE) for op, function in _FUNCTIONS.items()} | {
    "CastLike": Operator(lambda on, x, like, **options: _cast(on, x, to=like.dtype, **options)),
}
