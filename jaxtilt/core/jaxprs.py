"""Reading a traced function: its equations, a key for what it computes, and a stepwise run."""

import hashlib
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, DebugInfo, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

# Primitives that only call the jaxpr that they hold, and those that also replace its derivative.
CALLS = frozenset({"jit", "closed_call", "call", "remat2"})
CUSTOM_DERIVATIVES = frozenset({"custom_jvp_call", "custom_vjp_call"})
CALLBACKS = frozenset({"pure_callback", "io_callback"})
# A larger JAX array, which cannot change, is known by its identity and not by its content.
LARGEST_DIGESTED = 4096

Atom = Var | Literal
# JAX hands out the same jaxpr again for a function that it has traced before.
_signatures: weakref.WeakKeyDictionary[Any, dict[bool, Hashable]] = weakref.WeakKeyDictionary()


def closed(
    inputs: Sequence[Var], equations: Sequence[JaxprEqn], outputs: Sequence[Atom]
) -> ClosedJaxpr:
    """The jaxpr of these equations, with no constants."""
    effects = frozenset(effect for equation in equations for effect in equation.effects)
    debug_info = DebugInfo("jaxtilt", "classifier", None, None)
    return ClosedJaxpr(Jaxpr((), inputs, outputs, equations, effects, debug_info), ())


def nested(equation: JaxprEqn) -> Iterator[Any]:
    """The jaxprs that an equation holds: a call's function, a loop's body, a switch's branches."""
    for parameter in equation.params.values():
        for value in parameter if isinstance(parameter, tuple) else (parameter,):
            if isinstance(value, Jaxpr | ClosedJaxpr):
                yield value


def walk(jaxpr: Any, times: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """Every equation at any depth, with the number of times that the scans around it run it."""
    for equation in jaxpr.eqns:
        yield equation, times
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in nested(equation):
            yield from walk(inner, times * repeats)


def signature(jaxpr: Any, derivatives: bool) -> Hashable:
    """A key that two jaxprs share only if they compute the same function.

    With `derivatives`, their reverse-mode derivatives must be the same too. A custom rule is a
    Python function that cannot be compared, so it is traced.
    """
    constants, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    numbers: dict[Var, int] = {}

    def name(atom: Atom) -> Hashable:
        if isinstance(atom, Literal):
            return value_key(np.asarray(atom.val), derivatives)
        return numbers.setdefault(atom, len(numbers))

    inputs = tuple((name(var), var.aval) for var in (*jaxpr.constvars, *jaxpr.invars))
    equations = tuple(
        (_operation_key(equation, derivatives), *map(name, (*equation.invars, *equation.outvars)))
        for equation in jaxpr.eqns
    )
    return inputs, value_key(constants, derivatives), equations, tuple(map(name, jaxpr.outvars))


class Step(NamedTuple):
    """``outputs = function(*inputs)``. `name` is the primitive's, or "copy" around a call.

    If the step is a ReLU, `rectified` is its input.
    """

    name: str
    function: Callable[..., Sequence[jax.Array]]
    inputs: Sequence[Atom]
    outputs: Sequence[Var]
    rectified: Atom | None = None

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        """The type of the first output."""
        return type_of(self.outputs[0])


def type_of(atom: Atom) -> jax.ShapeDtypeStruct:
    """The shape and dtype of a variable or a literal."""
    aval: Any = atom.aval
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype)


def steps(jaxpr: Any, opened: Collection[str] = CALLS) -> list[Step]:
    """A jaxpr as one flat list, with the `opened` primitives replaced by what they call."""
    found = []
    for equation in jaxpr.eqns:
        if equation.primitive.name not in opened:
            name, function = equation.primitive.name, partial(_evaluate, equation)
            ends = equation.invars, equation.outvars
            found.append(Step(name, function, *ends, _rectified(equation)))
            continue
        (called,) = nested(equation)
        inner, enter = (
            getattr(called, "jaxpr", called),
            partial(_copy, *getattr(called, "consts", ())),
        )
        found.append(Step("copy", enter, equation.invars, [*inner.constvars, *inner.invars]))
        found += steps(inner, opened)
        found.append(Step("copy", _copy, inner.outvars, equation.outvars))
    return found


def read(values: dict[Var, Any], atom: Atom) -> Any:
    """The value of a variable or a literal."""
    return atom.val if isinstance(atom, Literal) else values[atom]


def run(step: Step, values: dict[Var, Any]) -> None:
    """Take one step, and add its results to `values`."""
    results = step.function(*(read(values, atom) for atom in step.inputs))
    values.update(zip(step.outputs, results, strict=True))


def downstream(flat: Sequence[Step], source: Var, until: Collection[str] = ()) -> list[int]:
    """The places of the steps whose results depend on `source`, other than through `until`."""
    reached, places = {source}, []
    for place, step in enumerate(flat):
        depends = [isinstance(atom, Var) and atom in reached for atom in step.inputs]
        # A function that is called twice has the same variables both times.
        reached -= set(step.outputs)
        if step.name == "copy":
            pairs = zip(reversed(step.outputs), reversed(depends), strict=False)
            reached |= {output for output, follows in pairs if follows}
        elif any(depends) and step.name not in until:
            reached |= set(step.outputs)
            places.append(place)
    return places


def _copy(*values: jax.Array) -> tuple[jax.Array, ...]:
    return values


def _evaluate(equation: JaxprEqn, *inputs: jax.Array) -> list[jax.Array]:
    variables = [Var(atom.aval) for atom in equation.invars]
    alone = closed(variables, [equation.replace(invars=[*variables])], equation.outvars)
    return jaxpr_as_fun(alone)(*inputs)


def _rectified(equation: JaxprEqn) -> Atom | None:
    """The x of ``jax.nn.relu(x)`` or of ``maximum(x, 0)``, if it holds floats."""
    inputs = list(equation.invars)
    if equation.primitive.name == "max":
        inputs = [atom for atom in inputs if not isinstance(atom, Literal) or atom.val != 0]
    elif equation.primitive.name != "custom_jvp_call" or not _is_jax_relu(equation):
        return None
    alone = len(inputs) == 1 and jnp.issubdtype(type_of(inputs[0]).dtype, jnp.floating)
    return inputs[0] if alone else None


def _operation_key(equation: JaxprEqn, derivatives: bool) -> Hashable:
    if equation.primitive.name not in CUSTOM_DERIVATIVES:
        return equation.primitive, value_key(equation.params, derivatives)
    function = signature(equation.params["call_jaxpr"], derivatives=False)
    known = not derivatives or _is_jax_relu(equation)
    return equation.primitive, function, None if known else _derivative_key(equation)


def _is_jax_relu(equation: JaxprEqn) -> bool:
    """Tracing its rule again at every layer would double the cost of a key."""
    first, *rest = equation.params["call_jaxpr"].eqns or [equation]
    if rest or first.primitive.name != "jit":
        return False
    source = first.params["jaxpr"].jaxpr.debug_info.func_src_info
    return source.startswith(f"relu at {Path(jax.__file__).parent}")


def _derivative_key(equation: JaxprEqn) -> Hashable:
    count = equation.params["num_consts"]

    def pulled_back(*inputs: jax.Array) -> tuple[Sequence[jax.Array], ...]:
        def function(*varied: jax.Array) -> list[jax.Array]:
            outputs = _evaluate(equation, *inputs[:count], *varied)
            return [output for output in outputs if jnp.issubdtype(output.dtype, jnp.inexact)]

        outputs, pull = jax.vjp(function, *inputs[count:])
        return outputs, pull(outputs)

    try:
        derivative = jax.make_jaxpr(pulled_back)(*(atom.aval for atom in equation.invars))
    except Exception:
        # An attack that takes no gradient does not mind, and one that does meets the same error.
        return None
    return signature(derivative, derivatives=False)


def value_key(value: Any, derivatives: bool) -> Hashable:
    """A key that two of a jaxpr's parameters or constants share only if they are the same."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        known = _signatures.setdefault(value, {})
        if derivatives not in known:
            known[derivatives] = signature(value, derivatives)
        return known[derivatives]
    if isinstance(value, dict):
        return tuple((name, value_key(item, derivatives)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(value_key(item, derivatives) for item in value)
    if isinstance(value, jax.core.Tracer):
        return object()
    if isinstance(value, jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        if is_key or value.size > LARGEST_DIGESTED:
            return _Identity(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.dtype, array.shape, hashlib.blake2b(array.tobytes()).digest()
    return value if isinstance(value, Hashable) else _Identity(value)


class _Identity:
    """Equal only for the very same object, which it keeps alive so that its id is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value
