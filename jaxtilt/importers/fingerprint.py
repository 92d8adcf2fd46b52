"""A summary of all that a PyTorch or Keras model's output can depend on.

It does not keep the model alive. PyTorch's version counters miss edits through ``.data`` or NumPy,
so the weights are read in full.
"""

import argparse
import contextlib
import functools
import sys
import types
import zlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

PLAIN = (str, bytes, int, float, complex, range, slice, np.generic, types.NoneType)
# The classes and functions of these packages are taken not to change.
LIBRARIES = frozenset({"torch", "keras", "tensorflow", "jax", "numpy", *sys.stdlib_module_names})


def fingerprint(net: Any) -> list[Hashable]:
    """Equal for two calls if nothing in the module has changed but its mode."""
    summary: list[Hashable] = []
    seen: dict[int, tuple[int, object]] = {}
    pending: list[object] = [net]
    if _is(net, "torch.nn", "Module"):  # A scripted module has its weights in no attribute.
        pending += net.state_dict(keep_vars=True).values()
    while pending:
        value = pending.pop()
        if isinstance(value, PLAIN) or _is(value, "torch", "dtype"):
            summary.append(repr(value))
        elif id(value) in seen:
            summary.append(seen[id(value)][0])
        else:
            seen[id(value)] = (len(seen), value)
            parts = list(_parts(value))
            summary.append((type(value).__qualname__, len(parts), _content(value)))
            pending += parts
    return summary


def _is(value: object, module: str, name: str) -> bool:
    """``isinstance`` for a class of a framework that may not be installed."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _content(value: Any) -> Hashable:
    if _is(value, "keras", "Variable"):
        value = value.numpy()
    if _is(value, "torch", "Tensor"):
        dense = value.detach().to_dense().cpu().contiguous().reshape(-1)
        content = dense.view(sys.modules["torch"].uint8).numpy()
        return (*value.shape, value.dtype, zlib.crc32(content))
    if isinstance(value, np.ndarray | jax.Array):
        return (*value.shape, value.dtype, zlib.crc32(value.tobytes()))
    if isinstance(value, types.FunctionType):
        return value.__code__
    return id(value) if isinstance(value, type) else getattr(value, "__name__", None)


def _parts(value: Any) -> Iterator[object]:
    """What a value holds or refers to."""
    if isinstance(value, Mapping):
        yield from (part for item in value.items() for part in item)
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, types.FunctionType):
        yield from () if _in_library(value) else _referred_to(value)
    elif isinstance(value, type):
        yield from () if _in_library(value) else (*value.__bases__, *vars(value).values())
    elif _is(value, "torch.nn", "Module") or _is(value, "keras", "Operation"):
        yield from (type(value), {k: part for k, part in vars(value).items() if k != "training"})
    elif isinstance(value, types.SimpleNamespace | argparse.Namespace):
        yield vars(value)
    elif not _in_library(type(value)):
        yield from (type(value), getattr(value, "__dict__", None))


def _referred_to(function: types.FunctionType) -> Iterator[object]:
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # An empty cell.
            yield cell.cell_contents
    yield from map(function.__globals__.get, function.__code__.co_names)


def _in_library(value: type | types.FunctionType) -> bool:
    return str(value.__module__).partition(".")[0] in LIBRARIES
