"""All supported operators, by name."""

from collections.abc import Iterable, Iterator

from jaxtilt.importers.onnx.graph import Branch, Node
from jaxtilt.importers.onnx.operators import (
    elementwise,
    indexing,
    normalization,
    products,
    reductions,
    resizing,
    shapes,
    windows,
)

_SUBJECTS = (elementwise, indexing, normalization, products, reductions, resizing, shapes, windows)
OPERATORS = {op: operator for file in _SUBJECTS for op, operator in file.OPERATORS.items()}


def check_supported(nodes: Iterable[Node]) -> None:
    """Refuse a graph with unknown operators, and name them all."""
    unknown = sorted({node.op for node in _nested(nodes)} - {*OPERATORS, "If"})
    if unknown:
        quantized = any("Quantize" in op or op.startswith("QLinear") for op in unknown)
        hint = (
            ". A quantised model has no gradients: import its float original" if quantized else ""
        )
        raise ValueError(f"these operators are not supported: {', '.join(unknown)}{hint}")


def static_inputs(nodes: Iterable[Node]) -> Iterator[str]:
    """The values that must be known at trace time."""
    for node in _nested(nodes):
        slots = OPERATORS[node.op].static if node.op in OPERATORS else ()
        slots = (0,) if node.op == "If" else slots
        yield from (name for slot, name in enumerate(node.inputs) if slot in slots)


def _nested(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for value in node.attributes.values():
            if isinstance(value, Branch):
                yield from _nested(value.nodes)
