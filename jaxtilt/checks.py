"""Argument checks that name the cause, and let traced values through."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.extend.core
import numpy as np


def traced(*trees: Any) -> bool:
    """Whether any leaf is abstract, so that its value cannot be looked at."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def tracing() -> bool:
    """Whether the caller runs inside ``jit``, ``vmap``, ``grad`` or another transformation."""
    state = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return state != jax.extend.core.get_opaque_trace_state()


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> Any:
    """`value` as a float32 scalar, if it is finite and within the bounds (open when `strict`).

    One dtype for every setting means that ``epsilon=0`` and ``epsilon=0.1`` share a program.
    """
    if traced(value):
        return value.astype(np.float32)
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "iufV":
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not abs(float(value)) <= float(np.finfo(np.float32).max):
        raise ValueError(f"{name} must be finite, not {value}")
    if not (low < value < high if strict else low <= value <= high):
        raise ValueError(f"{name} must be {_range(low, high, strict)}, not {value}")
    return np.float32(value)


def integer(name: str, value: Any, low: float = 0, high: float = math.inf) -> Any:
    """`value` as an int, if it is a whole number from `low` to `high`."""
    if traced(value):
        return value
    if isinstance(value, jax.Array | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be {_range(low, high, False)}, not {value}")
    return int(value)


def static_integer(name: str, value: Any, low: float = 0, high: float = math.inf) -> int:
    """`integer`, for a value that sets the shape of an array."""
    if traced(value):
        raise TypeError(f"{name} sets an array's shape, so it must be static under jit and vmap")
    return integer(name, value, low, high)


def one_of(name: str, value: str, options: Collection[str]) -> str:
    """`value`, if it is among `options`."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}; got {value!r}")
    return value


def _range(low: float, high: float, strict: bool) -> str:
    if high == math.inf:
        return f"{'above' if strict else 'at least'} {low}"
    return f"{'strictly ' if strict else ''}between {low} and {high}"


def check_key(key: object) -> None:
    """Refuse a seed, or anything else that is no random key."""
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX random key such as jax.random.key(0), not {key!r}")
