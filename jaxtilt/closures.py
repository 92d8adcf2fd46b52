"""A plain function as a pytree that notices when the weights it refers to are replaced.

``jit`` bakes the arrays that a function refers to into its program, and reuses that program for as
long as the function is the same object. So after ``params = tilt(params, ...)``, an earlier
``lambda x: model.apply(params, x)`` would go on being attacked with the old weights.
"""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Closure:
    """Equal to another while the function and the arrays within its reach are the same objects."""

    function: Callable[..., Any]
    arrays: tuple[Any, ...]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Closure":
        """The function as it is now."""
        return cls(function, tuple(_reachable(function, set())))

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Closure) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[int, ...]:
        # A bound method is a new object at every look-up, but its two halves are not.
        parts = (getattr(self.function, name, self.function) for name in ("__func__", "__self__"))
        return tuple(map(id, (*parts, *self.arrays)))


def _reachable(function: Any, seen: set[Any]) -> list[Any]:
    """The arrays that a callable refers to, also through functions of its own module."""
    if inspect.isfunction(function):
        seen.add(function)
        names = inspect.getclosurevars(function)
        values = [*names.nonlocals.values(), *names.globals.values()]
    else:
        values = list(getattr(getattr(function, "__self__", function), "__dict__", {}).values())
    found = []
    for value in values:
        if inspect.isfunction(value):
            near = value.__module__ == getattr(function, "__module__", None) and value not in seen
            found += _reachable(value, seen) if near else []
        else:
            # Dicts whose keys cannot be sorted are no pytrees, and hold no model's weights.
            with contextlib.suppress(TypeError, ValueError):
                found += [
                    x for x in jax.tree.leaves(value) if isinstance(x, jax.Array | np.ndarray)
                ]
    return found
