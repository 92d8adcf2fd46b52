"""Which of a file's outputs holds the scores, and the logits behind them."""

from typing import TYPE_CHECKING

import jax.numpy as jnp

from jaxtilt.importers.onnx.graph import Graph, Node
from jaxtilt.importers.onnx.reading import element_type

if TYPE_CHECKING:
    import onnx

ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def scores_name(proto: "onnx.ModelProto") -> str:
    """The output called ``logits``, or else the first that holds floats."""
    if not proto.graph.output:
        raise ValueError("it is empty or cut short, or is not an ONNX file")
    codes = {output.name: output.type.tensor_type.elem_type for output in proto.graph.output}
    floats = [
        name
        for name, code in codes.items()
        if not code or jnp.issubdtype(element_type(code), jnp.floating)
    ]
    if not floats:
        raise ValueError("it returns labels, but no scores")
    return "logits" if "logits" in floats else floats[0]


def giving_logits(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """The graph without its last softmax or sigmoid, and the operators that were taken off."""
    last = _maker(graph, graph.output, RESHAPING)
    logarithm = last if last and last.op == "Log" else None
    node = _maker(graph, logarithm.inputs[0], RESHAPING) if logarithm else last
    if node and node.op in ACTIVATIONS:
        op, logits = node.op, node.inputs[0]
    elif node and (logits := _spelled_out_softmax(graph, node)):
        op = "Softmax"
    else:
        return graph, ()
    changes = {node.output: [Node("Identity", (logits,), node.outputs)]}
    if logarithm:
        changes[logarithm.output] = [Node("Identity", logarithm.inputs, logarithm.outputs)]
    return graph.rewired(changes), (op, "Log") if logarithm else (op,)


def _spelled_out_softmax(graph: Graph, node: Node) -> str:
    """The z of ``exp(z) / sum(exp(z))``, also with the maximum subtracted from z; or else ""."""
    if node.op != "Div":
        return ""
    powers, total = (_maker(graph, name, (*RESHAPING, "Expand")) for name in node.inputs)
    if not powers or not total or (powers.op, total.op) != ("Exp", "ReduceSum"):
        return ""
    if total.inputs[0] != powers.output:
        return ""
    shift = graph.producers.get(powers.inputs[0])
    if shift and shift.op == "Sub":
        peak = _maker(graph, shift.inputs[1], (*RESHAPING, "Expand", "Max"))
        if peak and peak.op == "ReduceMax" and peak.inputs[0] == shift.inputs[0]:
            return shift.inputs[0]
    return powers.inputs[0]


def _maker(graph: Graph, name: str, skipped: tuple[str, ...]) -> Node | None:
    """The last node before a value that is not one of the `skipped` operators."""
    while (node := graph.producers.get(name)) and node.op in skipped:
        name = next((each for each in node.inputs if each not in graph.constants), "")
    return node
