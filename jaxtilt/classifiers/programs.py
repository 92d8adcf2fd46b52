"""A function as it is at this moment, and compiled code that is reused by what was traced.

``jit`` knows a function by its identity, and bakes in the weights that it refers to. After those
are replaced or edited, in a closure, on an object or in a global, it would go on with the old
ones. So every call of the library traces the user's function anew. The arrays that the trace met
become the leaves of a `Program`, and its equations are the key to the compiled code.
"""

import collections
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import jax
from flax import struct
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxtilt.checks import tracing
from jaxtilt.core import jaxprs
from jaxtilt.core.callbacks import raising_originals
from jaxtilt.core.shapes import PyTree
from jaxtilt.cpu.compiler import Duration, compiler_options

# Compiled code lives as long as a function that was traced to it, or for this many other traces.
RECENT_TRACES = 12
# Without this XLA may skip a 16-bit model's rounding, and so disagree with its argmax.
EXACT_ROUNDING = {"xla_allow_excess_precision": False}

Result = TypeVar("Result")


class Trace:
    """The static half of a `Program`. Two are equal if they compute the same.

    Attributes:
        jaxpr: takes the program's values, and then the leaves of its arguments.
        result: the tree structure of its outputs.
        calls_back: whether it runs Python code.
    """

    def __init__(self, jaxpr: ClosedJaxpr, result: Any, derivatives: bool) -> None:
        self.jaxpr, self.result = jaxpr, result
        self._key = result, derivatives, jaxprs.signature(jaxpr, derivatives)
        self.calls_back = any(e.primitive.name in jaxprs.CALLBACKS for e, _ in jaxprs.walk(jaxpr))
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Trace) and self._key == other._key)


@struct.dataclass
class Program:
    """A traced function, for arguments of the shapes that it was traced with."""

    values: list[jax.Array]
    trace: Trace = struct.field(pytree_node=False)

    def __call__(self, *arguments: Any) -> Any:
        outputs = jaxpr_as_fun(self.trace.jaxpr)(*self.values, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.trace.result, outputs)


def program(
    function: Callable[..., Any], *arguments: Any, owner: object = None, derivatives: bool = True
) -> Program:
    """Trace ``function(*arguments)`` now.

    Args:
        function: a pytree, such as a ``Partial``. Its leaves become values, and so do the other
            arrays that it refers to. The other numbers that it refers to are compiled in.
        *arguments: arrays or their shapes, in any pytree.
        owner: while this lives, so does the code that is compiled for the program.
        derivatives: whether the program will be differentiated.
    """
    jaxpr, like = _traced(function, arguments)
    if _may_be_cached(jaxpr):
        with _cache_context()(next(_calls)):
            jaxpr, like = _traced(function, arguments)
    inner = jaxpr.jaxpr
    lifted = jaxprs.closed([*inner.constvars, *inner.invars], inner.eqns, inner.outvars)
    trace = Trace(lifted, jax.tree.structure(like), derivatives)
    _keep(_jitted(trace), owner, (derivatives, *(var.aval for var in inner.invars)))
    # JAX wraps the NumPy arrays that it meets in a type of its own, which is no valid argument.
    values = [x if isinstance(x, jax.Array) else x.__array__() for x in jaxpr.consts]
    return Program([*values, *jax.tree.leaves(function)], trace)


def jit(
    function: Callable[..., Result], *, runs: Duration = "seconds", **options: Any
) -> Callable[..., Result]:
    """``jax.jit`` for a function that takes programs. Its compiled code is freed with theirs.

    How long it `runs` decides how much is spent on compiling it.
    """

    @functools.wraps(function)
    def call(*arguments: PyTree) -> Result:
        traces, outermost = _traces(arguments), not tracing()
        jitted = _jitted(traces[0]) if traces else _unowned
        if (function, outermost) not in jitted:
            flags = _flags(runs) if outermost else None
            fresh = jax.jit(_copy(function), compiler_options=flags, **options)
            jitted.setdefault((function, outermost), fresh)
        if not outermost:
            return jitted[function, outermost](*arguments)
        return _run(jitted[function, outermost], traces, arguments)

    return call


class Compiling:
    """A function that is traced for one kind of arguments, and compiles in the background.

    Attributes:
        result: the shapes of its outputs.
    """

    def __init__(self, lowered: jax.stages.Lowered, traces: list[Trace]) -> None:
        self.result, self._traces = lowered.out_info, traces
        pool = ThreadPoolExecutor(1)
        self._compiled = pool.submit(lowered.compile)
        pool.shutdown(wait=False)

    def __call__(self, *arguments: PyTree) -> Any:
        return _run(self._compiled.result(), self._traces, arguments)


def compiling(
    function: Callable[..., Any],
    fixed: tuple[Hashable, ...],
    *arguments: PyTree,
    runs: Duration = "seconds",
    **options: Any,
) -> Compiling:
    """Start to compile ``function(*fixed, *arguments)``, unless that was done before.

    `arguments` are ``ShapeDtypeStruct``s, and hold a `Program`. The result takes their values.
    """
    traces, (leaves, structure) = _traces(arguments), jax.tree.flatten(arguments)
    context = jax.enable_x64.value, jax.default_matmul_precision.value
    key, jitted = (function, fixed, runs, context, structure, *leaves), _jitted(traces[0])
    if key not in jitted:
        fresh = jax.jit(_copy(function, *fixed), compiler_options=_flags(runs), **options)
        jitted.setdefault(key, Compiling(fresh.lower(*arguments), traces))
    return cast(Compiling, jitted[key])


def _traces(arguments: PyTree) -> list[Trace]:
    leaves = jax.tree.leaves(arguments, is_leaf=lambda node: isinstance(node, Program))
    return [leaf.trace for leaf in leaves if isinstance(leaf, Program)]


def _flags(runs: Duration) -> dict[str, Any]:
    return EXACT_ROUNDING | compiler_options(runs)


def _copy(function: Callable[..., Result], *fixed: Hashable) -> Callable[..., Result]:
    """JAX keeps its caches for as long as the object that it was given lives."""
    copy = functools.partial(function, *fixed)
    return copy if fixed else functools.wraps(function)(copy)


def _run(function: Callable[..., Result], traces: list[Trace], arguments: PyTree) -> Result:
    if not any(trace.calls_back for trace in traces):
        return function(*arguments)
    with raising_originals():
        return jax.block_until_ready(function(*arguments))


class _Jitted(dict[Hashable, Callable[..., Any]]):
    """The jitted functions of one trace. A plain dict cannot be referred to weakly."""


_lock, _calls, _unowned = threading.RLock(), itertools.count(1), _Jitted()
_alive: weakref.WeakValueDictionary[Trace, _Jitted] = weakref.WeakValueDictionary()
_recent: collections.OrderedDict[Trace, _Jitted] = collections.OrderedDict()
_owned: dict[int, dict[Hashable, _Jitted]] = {}


def _jitted(trace: Trace) -> _Jitted:
    with _lock:
        jitted = _recent[trace] = _alive.setdefault(trace, _Jitted())
        _recent.move_to_end(trace)
        if len(_recent) > RECENT_TRACES:
            _recent.popitem(last=False)
    return jitted


def _keep(jitted: _Jitted, owner: object, use: Hashable) -> None:
    """Tie `jitted` to `owner`, in place of what an earlier trace for the same use gave."""
    # A bound method is a new object at every look-up.
    owner = getattr(owner, "__self__", owner)
    if not type(owner).__weakrefoffset__:
        return
    if id(owner) not in _owned:
        weakref.finalize(owner, _owned.pop, id(owner), None)
    _owned.setdefault(id(owner), {})[use] = jitted


def _traced(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[ClosedJaxpr, Any]:
    # JAX would keep the tree structure, and with it the user's function, in its caches.
    leaves, structure = jax.tree.flatten(function)

    def call(leaves: list[jax.Array], *inputs: Any) -> Any:
        return jax.tree.unflatten(structure, leaves)(*inputs)

    return jax.make_jaxpr(call, return_shape=True)(leaves, *arguments)


def _may_be_cached(jaxpr: ClosedJaxpr) -> bool:
    """Whether part of the trace may be an old one: JAX keeps those of ``jit``, loops and branches.

    What JAX itself or this library defines refers to no weights.
    """
    libraries = [Path(jax.__file__).parent, Path(__file__).parents[1]]
    for equation in jaxpr.eqns:
        if equation.primitive.name == "jit":
            source = equation.params["jaxpr"].jaxpr.debug_info.func_src_info
            if not any(f" at {library}{os.sep}" in source for library in libraries):
                return True
        elif equation.primitive.name in jaxprs.CUSTOM_DERIVATIVES:
            if _may_be_cached(equation.params["call_jaxpr"]):
                return True
        elif equation.primitive.name in ("scan", "while", "cond", "remat2"):
            return True
    return False


@functools.cache
def _cache_context() -> Any:
    """A context whose value is part of the key to each of JAX's caches."""
    return jax.make_user_context(default_value=0)
