"""Running nodes: in NumPy where their inputs are known at trace time, and otherwise in JAX."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.importers.onnx.graph import MEASURES, Node, Shape
from jaxtilt.importers.onnx.operators.protocol import Context, Layout, Operand
from jaxtilt.importers.onnx.operators.table import OPERATORS
from jaxtilt.importers.onnx.tensors import Tensor, Value, channels_last, inverse

Inputs = Sequence[Value | None]
# An operator with its attributes: from the stored order of its first input, and its inputs.
Bound = Callable[[Shape, Sequence[Any]], list[Operand]]


def run(
    nodes: Iterable[Node],
    known: Mapping[str, Value],
    opset: int,
    layer: Callable[..., Tensor] | None = None,
) -> dict[str, Value]:
    """All values, from the `known` ones. `layer` runs the nodes that stand for Flax layers."""
    values = dict(known)
    for node in nodes:
        if missing := [name for name in node.inputs if name and name not in values]:
            raise ValueError(f"the optional output {missing[0]!r} is not supported")
        inputs = [values[name] if name else None for name in node.inputs]
        try:
            if layer and node.op in ("Layer", "Dropout") and isinstance(inputs[0], Tensor):
                results: Sequence[Value] = [layer(node, *inputs)]
            elif node.op == "If":
                results = _branch(node, values, opset)
            else:
                results = _operate(node, inputs, opset)
        except (TypeError, ValueError, IndexError, KeyError) as error:
            shapes = ", ".join(str(x.shape) for x in inputs if x is not None)
            where = f"{node.op} node {node.name or node.output!r}"
            raise ValueError(f"the {where} cannot run on shapes {shapes}: {error}") from error
        values.update(zip(node.outputs, results, strict=False))
    return values


def _branch(node: Node, values: Mapping[str, Value], opset: int) -> list[Value]:
    condition = values[node.inputs[0]]
    if not isinstance(condition, np.ndarray):
        raise ValueError("its condition depends on the images")
    branch = node.attributes["then_branch" if condition.item() else "else_branch"]
    inner = run(branch.nodes, values, opset)
    return [inner[name] for name in branch.outputs]


def _operate(node: Node, inputs: Inputs, opset: int) -> Sequence[Value]:
    operator, first = OPERATORS[node.op], inputs[0]
    if first is None:
        raise ValueError("its first input is missing")
    if node.op == "CastLike" and (like := inputs[1]) is not None:
        # Only its type matters, so a constant stays known at trace time.
        inputs = [first, np.zeros((), (like.data if isinstance(like, Tensor) else like).dtype)]
    known = [x is None or isinstance(x, np.ndarray) for x in inputs]
    if not all(known[slot] for slot in operator.static if slot < len(inputs)):
        raise ValueError("a size or an axis depends on the images")

    if node.attributes.get("training_mode") and isinstance(first, Tensor):
        raise ValueError("it normalises by the batch; export the model in evaluation mode")

    def bound(order: Shape, operands: Sequence[Any]) -> list[Operand]:
        context = Context(np if all(known) else jnp, opset, len(node.outputs), order)
        results = operator.function(context, *operands, **node.attributes)
        results = results if isinstance(results, list | tuple) else [results]
        return [x if isinstance(x, jax.Array) else np.asarray(x) for x in results]

    natural = tuple(range(first.ndim))
    if node.op in MEASURES:
        return bound(natural, inputs)
    if node.op == "Transpose" and isinstance(first, Tensor):
        return [first.transposed(node.attributes.get("perm", natural[::-1]))]
    if operator.layout is Layout.CHANNELS_LAST:
        return _with_channels_last(bound, first, inputs[1:])
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if not tensors:
        return bound(natural, inputs)
    if operator.layout is Layout.ELEMENTWISE:
        return _elementwise(bound, inputs, tensors)
    if operator.layout is Layout.AXISWISE:
        order = tensors[0].order
        stored = [
            x.transpose(order) if _is_array(x) and slot not in operator.static else x
            for slot, x in enumerate(inputs)
        ]
        return _for_each_group(bound, stored, order)
    return _for_each_group(bound, inputs)


def _is_array(x: Value | None) -> TypeGuard[Operand]:
    return isinstance(x, jax.Array | np.ndarray)


def _for_each_group(bound: Bound, inputs: Inputs, order: Shape | None = None) -> list[Tensor]:
    """Tensors are given in `order`, and results of that rank are taken to be in it."""
    stacks = {slot: x.stacked(order) for slot, x in enumerate(inputs) if isinstance(x, Tensor)}

    def one(group: dict[int, jax.Array]) -> list[Operand]:
        operands: list[Any] = [group.get(slot, x) for slot, x in enumerate(inputs)]
        return bound(order or tuple(range(operands[0].ndim)), operands)

    results = map(jnp.asarray, jax.vmap(one)(stacks))
    return [Tensor.of(y, order if order and y.ndim == len(order) + 1 else None) for y in results]


def _elementwise(bound: Bound, inputs: Inputs, tensors: Sequence[Tensor]) -> list[Tensor]:
    """In the layout of the largest tensor, and where possible on all groups as one array."""
    shape = np.broadcast_shapes(*(x.shape for x in inputs if x is not None))
    if not shape or any(x.ndim != len(shape) for x in tensors):
        return _for_each_group(bound, inputs)
    order = max(tensors, key=lambda x: x.data.size).order
    stored = [_aligned(x, order) for x in inputs]
    rows = shape[order[0]]
    arrays_span_rows = any(x.ndim and len(x) > 1 for x in stored if _is_array(x))
    if arrays_span_rows or any(x.shape[order[0]] != rows for x in tensors):
        return _for_each_group(bound, stored, order)
    (y,) = bound(order, [x.data if isinstance(x, Tensor) else x for x in stored])
    return [Tensor(jnp.asarray(y), shape, order, tensors[0].groups)]


def _aligned(x: Value | None, order: Shape) -> Value | None:
    if isinstance(x, Tensor):
        return x.stored_as(order)
    if x is None or not x.ndim:
        return x
    return x.reshape((1,) * (len(order) - x.ndim) + x.shape).transpose(order)


def _with_channels_last(bound: Bound, x: Value, others: Inputs) -> Sequence[Value]:
    order = channels_last(x.ndim)
    if any(isinstance(other, Tensor) for other in others) or not isinstance(x, Tensor):

        def in_onnx_order(_: Shape, operands: Sequence[Any]) -> list[Operand]:
            results = bound(order, [operands[0].transpose(order), *operands[1:]])
            return [y.transpose(inverse(order)) for y in results]

        if any(isinstance(other, Tensor) for other in others):
            return _for_each_group(in_onnx_order, [x, *others])
        return in_onnx_order(order, [x, *others])
    x = x.stored_as(order)
    return [x.holding(jnp.asarray(y)) for y in bound(order, [x.data, *others])]
