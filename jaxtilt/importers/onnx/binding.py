"""Taking the weights out of a graph: into Flax layers, and the rest into plain parameters."""

import dataclasses
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from jaxtilt.importers.onnx.flattening import ARITHMETIC
from jaxtilt.importers.onnx.graph import Graph, Node
from jaxtilt.importers.onnx.layers import STATISTICS, Layer, Recogniser
from jaxtilt.importers.onnx.module import Parameter
from jaxtilt.importers.onnx.naming import layer_name, unique
from jaxtilt.importers.onnx.operators.table import static_inputs
from jaxtilt.importers.onnx.tracing import Trace
from jaxtilt.importers.onnx.weights import Bindings, Weight

LINEAR = ("Conv", "Dense")


class Bound(NamedTuple):
    """A graph without its weights, and where they went."""

    graph: Graph
    parameters: tuple[Parameter, ...]
    bindings: Bindings
    layers: tuple[str, ...]


def bind(
    graph: Graph, trace: Trace, initializers: Collection[str], parameters: Collection[str] | None
) -> Bound:
    """`parameters` names the tensors that training may change, if the source tells."""
    recogniser, bindings = Recogniser(graph, trace, parameters), Bindings()
    names: dict[Hashable, str] = {}
    changes: dict[str, list[Node]] = {}
    linear = []
    for node in graph.nodes:
        if (layer := recogniser.layer(node)) is None:
            continue
        # Equal weights may be stored once, and fresh normalisation layers all have equal weights.
        is_shared = layer.kind in LINEAR or parameters is not None
        key = _identity(layer) if is_shared and not layer.before else node.output
        if key not in names:
            weights = [weight.name for weight in layer.weights.values()]
            names[key] = layer_name(layer.kind, node, weights, set(names.values()))
            linear += [names[key]] if layer.kind in LINEAR else []
        for role, weight in layer.weights.items():
            collection = "batch_stats" if role in STATISTICS else "params"
            bindings.setdefault((collection, names[key], role), []).append(weight)
        changes |= _replacements(graph, node, layer, names[key])
    free = _trainable(graph, initializers) if parameters is None else set(parameters)
    free -= graph.upstream(static_inputs(graph.nodes))
    graph, loose, more = _with_parameters(graph.rewired(changes), free, set(names.values()))
    return Bound(graph, loose, bindings | more, tuple(linear))


def _identity(layer: Layer) -> Hashable:
    """Equal for two nodes that are calls of one layer."""
    weights = [(each.name, each.in_file, each.to_flax) for each in layer.weights.values()]
    return repr((layer.kind, layer.options, weights))


def _replacements(graph: Graph, node: Node, layer: Layer, name: str) -> dict[str, list[Node]]:
    attributes = {"name": name, "kind": layer.kind, "axis": layer.axis, "options": layer.options}
    attributes |= {"offset": layer.offset} if layer.offset else {}
    call = Node("Layer", (layer.input,), (node.output,), attributes, name)
    changes = {node.output: [*layer.before, call]}
    for output, slot in (weight.reader for weight in layer.weights.values()):
        if output != node.output:
            biased = graph.producers[output].inputs[1 - slot]
            changes[output] = [Node("Identity", (biased,), (output,))]
    return changes


def _trainable(graph: Graph, initializers: Collection[str]) -> set[str]:
    """A file does not say. Single numbers and the images' normalisation are taken to be fixed."""
    products = [node.output for node in graph.nodes if node.op in ("Conv", "Gemm", "MatMul")]
    early = graph.downstream([graph.input]) - graph.downstream(products)
    normalising = (node for node in graph.nodes if node.op in ARITHMETIC and node.output in early)
    fixed = graph.upstream(node.output for node in normalising)
    slopes = graph.upstream(node.inputs[1] for node in graph.nodes if node.op == "PRelu")
    stored = (name for name in graph.constants if name in initializers and name not in fixed)
    return {name for name in stored if graph.constants[name].size > 1 or name in slopes}


def _with_parameters(
    graph: Graph, free: set[str], taken: set[str]
) -> tuple[Graph, tuple[Parameter, ...], Bindings]:
    """Turn the `free` floats that are left, such as a position embedding, into parameters."""
    constants = graph.constants
    tensors = {name: name for name in free & {*constants} if constants[name].dtype == np.float32}
    copies = [node for node in graph.nodes if node.op == "Identity" and node.inputs[0] in tensors]
    tensors |= {node.output: node.inputs[0] for node in copies}
    nodes = tuple(node for node in graph.nodes if node.output not in tensors)
    parameters: dict[str, Parameter] = {}
    bindings = Bindings()
    for node in nodes:
        for slot, value in enumerate(node.inputs):
            if value not in tensors:
                continue
            shape = constants[tensors[value]].shape
            if value not in parameters:
                name = unique(value, taken | {each.name for each in parameters.values()})
                parameters[value] = Parameter(name, value, shape, is_factor=node.op == "Mul")
            weight = Weight(tensors[value], value, (node.output, slot), shape)
            bindings.setdefault(("params", parameters[value].name), []).append(weight)
    kept = {name: value for name, value in constants.items() if name not in tensors}
    return (
        dataclasses.replace(graph, nodes=nodes, constants=kept),
        (*parameters.values(),),
        bindings,
    )
