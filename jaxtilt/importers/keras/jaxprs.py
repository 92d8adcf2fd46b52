"""A traced JAX function as an ONNX graph. This file imports onnx."""

import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import JaxprEqn, Literal, Primitive
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8
INPUT = "images"

# Stands in a trace for one ONNX node, whose result is shaped like its first input.
onnx_node = Primitive("onnx_node")
onnx_node.def_abstract_eval(lambda x, *others, op, attributes: x)

SAME_OPERATOR = {
    "abs": "Abs",
    "add": "Add",
    "and": "And",
    "copy": "Identity",
    "cos": "Cos",
    "div": "Div",
    "eq": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "log": "Log",
    "logistic": "Sigmoid",
    "lt": "Less",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "not": "Not",
    "or": "Or",
    "pow": "Pow",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "stop_gradient": "Identity",
    "sub": "Sub",
    "tanh": "Tanh",
}
REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin", "reduce_sum": "ReduceSum"}
CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint")

# The name of a value in the graph, or a constant that is not in it yet.
Term = str | np.ndarray
Forward = Callable[[list[jax.Array], jax.Array], jax.Array]


class Builder:
    """Collects the nodes for a jaxpr. `batch` is the batch size in it, perhaps a symbolic one."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.nodes: list[onnx.NodeProto] = []
        self.unsupported: set[str] = set()

    def node(self, op: str, *inputs: Term, **attributes: Any) -> str:
        """Add a node, and return its output."""
        names = [
            x if isinstance(x, str) else self.node("Constant", value=numpy_helper.from_array(x))
            for x in inputs
        ]
        output = f"{op}:{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def sizes(self, shape: Sequence[Any]) -> Term:
        """A shape as a value. Symbolic sizes are multiples of the batch size."""
        if _is_fixed(shape):
            return _integers(shape)
        batch = self.node("Shape", INPUT, end=1)
        parts = [
            _integers([n])
            if _is_fixed([n])
            else self.node("Mul", batch, _integers([n // self.batch]))
            for n in shape
        ]
        return self.node("Concat", *parts, axis=0)

    def call(self, closed: Any, inputs: Sequence[Term]) -> list[Term]:
        """Add the nodes of a jaxpr, and return its outputs."""
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        given = [*map(np.asarray, constants), *inputs]
        terms = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(var: Any) -> Term:
            return np.asarray(var.val, _dtype(var)) if isinstance(var, Literal) else terms[var]

        for equation in jaxpr.eqns:
            results = self._equation(equation, list(map(read, equation.invars)))
            terms.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: JaxprEqn, inputs: list[Term]) -> Sequence[Term]:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return self.call(params.get("jaxpr") or params["call_jaxpr"], inputs)
        fixed = all(_is_fixed(_shape(var)) for var in equation.outvars)
        if fixed and all(isinstance(x, np.ndarray) for x in inputs) and name != "dim_as_value":
            return list(
                map(np.asarray, jax.tree.leaves(equation.primitive.bind(*inputs, **params)))
            )
        if name in SAME_OPERATOR:
            return [self.node(SAME_OPERATOR[name], *inputs)]
        if name in REDUCTIONS:
            return [self.node(REDUCTIONS[name], *inputs, _integers(params["axes"]), keepdims=0)]
        if name in _RULES:
            return jax.tree.leaves(_RULES[name](self, equation, *inputs))
        self.unsupported.add(name)
        return [name] * len(equation.outvars)


def _is_fixed(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int | np.integer) for size in shape)


def _integers(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def _shape(var: Any) -> tuple[Any, ...]:
    return var.aval.shape


def _dtype(var: Any) -> np.dtype:
    return var.aval.dtype


def _number(equation: JaxprEqn, value: float) -> np.ndarray:
    return np.array(value, _dtype(equation.outvars[0]))


def _reshaped(b: Builder, x: Term, shape: Sequence[Any]) -> str:
    return b.node("Reshape", x, _integers([n if _is_fixed([n]) else -1 for n in shape]))


def _transposed(b: Builder, x: Term, axes: Any) -> str:
    return b.node("Transpose", x, perm=_integers(axes).tolist())


def _broadcast(b: Builder, equation: JaxprEqn, x: Term) -> str:
    shape = _shape(equation.outvars[0])
    sizes = dict(
        zip(equation.params["broadcast_dimensions"], _shape(equation.invars[0]), strict=True)
    )
    spread = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    y = _reshaped(b, x, spread)
    return y if spread == shape else b.node("Expand", y, b.sizes(shape))


def _convolution(b: Builder, equation: JaxprEqn, x: Term, kernel: Term) -> str:
    params = equation.params
    if max(params["lhs_dilation"]) > 1:
        b.unsupported.add("transposed convolution")
    image_axes, kernel_axes, output_axes = params["dimension_numbers"]
    y = b.node(
        "Conv",
        _transposed(b, x, image_axes),
        _transposed(b, kernel, kernel_axes),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=_integers(params["padding"]).T.ravel().tolist(),
        group=params["feature_group_count"],
    )
    return _transposed(b, y, np.argsort(output_axes))


def _product(b: Builder, equation: JaxprEqn, x: Term, y: Term) -> str:
    (x_summed, y_summed), (x_batch, y_batch) = equation.params["dimension_numbers"]
    x_rank, y_rank = (len(_shape(var)) for var in equation.invars)
    if (tuple(x_summed), tuple(y_summed), y_rank) == ((x_rank - 1,), (0,), 2) and not x_batch:
        return b.node("MatMul", x, y)
    left, right = list(string.ascii_lowercase[:x_rank]), list(string.ascii_lowercase[-y_rank:])
    for x_axis, y_axis in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        right[y_axis] = left[x_axis]
    free = [letter for letter in left + right if (letter in left) != (letter in right)]
    result = [left[axis] for axis in x_batch] + free
    return b.node("Einsum", x, y, equation="{},{}->{}".format(*map("".join, (left, right, result))))


def _pool(b: Builder, equation: JaxprEqn, x: Term) -> str:
    params = equation.params
    sizes, strides = (_integers(params[name]) for name in ("window_dimensions", "window_strides"))
    last = len(sizes) - 1
    axes = [0, last, *range(1, last)] if sizes[-1] == strides[-1] == 1 else list(range(last + 1))
    window = {
        "kernel_shape": sizes[axes[2:]].tolist(),
        "strides": strides[axes[2:]].tolist(),
        "pads": _integers(params["padding"])[axes[2:]].T.ravel().tolist(),
    }
    if equation.primitive.name == "reduce_window_max":
        y = b.node("MaxPool", _transposed(b, x, axes), **window)
    else:
        y = b.node("AveragePool", _transposed(b, x, axes), count_include_pad=1, **window)
        y = b.node("Mul", y, _number(equation, sizes.prod()))
    return _transposed(b, y, np.argsort(axes))


def _pad(b: Builder, equation: JaxprEqn, x: Term, value: Term) -> str:
    low, high, between = _integers(equation.params["padding_config"]).T
    if between.any():
        b.unsupported.add("padding between values")
    return b.node("Pad", x, np.concatenate([low, high]), value)


def _slice(b: Builder, equation: JaxprEqn, x: Term) -> str:
    params = equation.params
    starts, ends = params["start_indices"], params["limit_indices"]
    steps = params["strides"] or [1] * len(starts)
    return b.node("Slice", x, *map(b.sizes, (starts, ends, range(len(starts)), steps)))


def _split(b: Builder, equation: JaxprEqn, x: Term) -> list[str]:
    edges, axis = np.cumsum([0, *equation.params["sizes"]]), equation.params["axis"]
    bounds = (_integers([[start], [end], [axis]]) for start, end in itertools.pairwise(edges))
    return [b.node("Slice", x, *each) for each in bounds]


def _reverse(b: Builder, equation: JaxprEqn, x: Term) -> str:
    lowest = np.iinfo(np.int64).min
    bounds = _integers([(-1, lowest, axis, -1) for axis in equation.params["dimensions"]])
    return b.node("Slice", x, *bounds.T)


def _maximum(b: Builder, equation: JaxprEqn, x: Term, y: Term) -> str:
    is_relu = isinstance(y, np.ndarray) and not y.ndim and y == 0
    return b.node("Relu", x) if is_relu else b.node("Max", x, y)


def _cast(b: Builder, equation: JaxprEqn, x: Term) -> str:
    return b.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(_dtype(equation.outvars[0])))


_RULES: dict[str, Callable[..., str | list[str]]] = {
    "broadcast_in_dim": _broadcast,
    "clamp": lambda b, e, low, x, high: b.node("Min", b.node("Max", x, low), high),
    "concatenate": lambda b, e, *parts: b.node("Concat", *parts, axis=e.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": _cast,
    "dot_general": _product,
    "erfc": lambda b, e, x: b.node("Sub", _number(e, 1), b.node("Erf", x)),
    "expm1": lambda b, e, x: b.node("Sub", b.node("Exp", x), _number(e, 1)),
    "integer_pow": lambda b, e, x: b.node("Pow", x, _number(e, e.params["y"])),
    "log1p": lambda b, e, x: b.node("Log", b.node("Add", x, _number(e, 1))),
    "max": _maximum,
    "ne": lambda b, e, x, y: b.node("Not", b.node("Equal", x, y)),
    "onnx_node": lambda b, e, *xs: b.node(e.params["op"], *xs, **dict(e.params["attributes"])),
    "pad": _pad,
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "reshape": lambda b, e, x: _reshaped(b, x, _shape(e.outvars[0])),
    "rev": _reverse,
    "rsqrt": lambda b, e, x: b.node("Reciprocal", b.node("Sqrt", x)),
    "select_n": lambda b, e, condition, no, yes: b.node("Where", condition, yes, no),
    "slice": _slice,
    "split": _split,
    "square": lambda b, e, x: b.node("Mul", x, x),
    "squeeze": lambda b, e, x: b.node("Squeeze", x, _integers(e.params["dimensions"])),
    "transpose": lambda b, e, x: _transposed(b, x, e.params["permutation"]),
}


def to_onnx(
    function: Forward,
    weights: dict[str, np.ndarray],
    example: np.ndarray,
) -> onnx.ModelProto:
    """``function(weights, inputs)`` as a model, with an open batch size if it allows that."""
    try:
        return _model(function, weights, example, *jax.export.symbolic_shape("batch"))
    except (TypeError, ValueError):
        return _model(function, weights, example, 1)


def _model(
    function: Forward, weights: dict[str, np.ndarray], example: np.ndarray, batch: Any
) -> onnx.ModelProto:
    inputs = jax.ShapeDtypeStruct((batch, *example.shape[1:]), example.dtype)
    jaxpr, builder = jax.make_jaxpr(function)([*weights.values()], inputs), Builder(batch)
    (output,) = builder.call(jaxpr, [*weights, INPUT])
    if builder.unsupported:
        raise ValueError(
            f"these operations are not supported: {', '.join(sorted(builder.unsupported))}"
        )

    def described(name: str, like: Any) -> onnx.ValueInfoProto:
        shape = [size if _is_fixed([size]) else str(size) for size in like.shape]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(like.dtype), shape
        )

    builder.node("Identity", output)
    builder.nodes[-1].output[0] = "scores"
    read = {name for node in builder.nodes for name in node.input}
    graph = helper.make_graph(
        builder.nodes,
        "model",
        [described(INPUT, inputs)],
        [described("scores", jaxpr.out_avals[0])],
        [numpy_helper.from_array(value, name) for name, value in weights.items() if name in read],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
