"""``jit`` for programs that run once or twice, where compiling costs more than running does."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxtilt.checks import tracing
from jaxtilt.cpu.compiler import compiler_options

# Unoptimised loops over this many values take a few hundredths of a second.
FEW_VALUES = 2**21

Result = TypeVar("Result")


def jit_once(
    function: Callable[..., Result], *, few: int = FEW_VALUES, level: int = 0, **options: Any
) -> Callable[..., Result]:
    """``jax.jit``, without XLA's optimiser on a CPU if the arguments hold at most `few` values.

    That takes a sixth of the time to compile. Matrix products and factorisations are calls to
    libraries, and run as fast as before. The optimiser's `level` 1 costs twice as much, and rounds
    as the default does.
    """
    optimised = jax.jit(function, **options)

    @functools.cache
    def brief() -> Callable[..., Result]:
        flags = compiler_options("briefly")
        if flags:
            flags["xla_backend_optimization_level"] = level
        return jax.jit(function, compiler_options=flags, **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Result:
        small = not tracing() and sum(map(np.size, jax.tree.leaves(arguments))) <= few
        return (brief() if small else optimised)(*arguments)

    return call
