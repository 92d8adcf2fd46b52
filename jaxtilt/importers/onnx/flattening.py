"""Dense layers that take a whole image or feature map, rewritten to take it as Flax would.

A file flattens channel by channel. Here the layer gets the map as it is stored, channels last, and
its kernel's rows are reordered to match. A first layer also absorbs the images' normalisation into
its kernel, and its bias or else an offset. It then receives exactly the pixels, so that a basis
fitted on the images and one fitted on the layer's inputs are the same.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtilt.importers.onnx.graph import Graph, Node
from jaxtilt.importers.onnx.outputs import RESHAPING
from jaxtilt.importers.onnx.running import run
from jaxtilt.importers.onnx.tracing import Trace
from jaxtilt.importers.onnx.weights import Reordered, Scaled, Weight

REARRANGING = (*RESHAPING, "Transpose", "Dropout")
ARITHMETIC = ("Add", "Sub", "Mul", "Div")


class Flattened(NamedTuple):
    """The nodes that make a dense layer's new input, and its weights for that input.

    With no bias to absorb it, a layer has an `offset` to add to that input.
    """

    nodes: list[Node]
    kernel: Weight
    bias: Weight | None
    offset: tuple[float, ...] = ()


def flattened(
    graph: Graph, trace: Trace, name: str, axis: int, kernel: Weight, bias: Weight | None
) -> Flattened | None:
    """For a dense layer on `axis` of the value `name`; None if it can stay as it is."""
    from_images = _trail(graph, trace, name, (*ARITHMETIC, "Gather"))
    affine = _rewritten(graph, trace, from_images, axis, kernel, bias)
    return affine or _rewritten(graph, trace, _trail(graph, trace, name), axis, kernel, bias)


def _trail(graph: Graph, trace: Trace, name: str, arithmetic: Sequence[str] = ()) -> list[Node]:
    """The nodes before a value that only rearrange it. With `arithmetic`, from the images on."""
    trail: list[Node] = []
    while (node := graph.producers.get(name)) and node.op in (*REARRANGING, *arithmetic):
        unknown = [each for each in node.inputs if each and each not in trace.known]
        is_second = node.op in ("Div", "Gather") and unknown != [node.inputs[0]]
        if len(unknown) != 1 or is_second or node.attributes.get("to", "float32") != "float32":
            break
        trail.insert(0, node)
        name = unknown[0]
    return [] if arithmetic and name != graph.input else trail


def _rewritten(
    graph: Graph, trace: Trace, trail: list[Node], axis: int, kernel: Weight, bias: Weight | None
) -> Flattened | None:
    if not trail:
        return None
    source = next(name for name in trail[0].inputs if name in trace.shapes)
    shape, order, target = trace.shapes[source], trace.orders[source], trail[-1].output
    batch, width = trace.shapes[graph.input][0], trace.shapes[target][axis]
    sizes = {math.prod(shape), math.prod(trace.shapes[target]), batch * width}
    if len(sizes) > 1 or len(shape) < 3 or shape[order[0]] != batch:
        return None

    def received(values: np.ndarray) -> np.ndarray:
        """The layer's input for each image, if each is stored as `values`."""
        stored = np.tile(values, batch).reshape([shape[each] for each in order])
        given = trace.known | {source: stored.transpose(np.argsort(order))}
        result = np.asarray(run(trail, given, graph.opset)[target], np.float64)
        return np.moveaxis(result, axis, -1).reshape(batch, width)

    offset = received(np.zeros(width))
    scale = (received(np.full(width, float(width))) - offset) / width
    if not scale.all():
        return None
    places = np.rint((received(np.arange(width, dtype=float)) - offset) / scale)
    rows = np.argsort(places[0])
    if (places[:, rows] != np.arange(width)).any():
        return None
    scale, offset = scale[0, rows], offset[0, rows]
    normalises = (scale != 1).any() or offset.any()
    if not normalises and (rows == np.arange(width)).all():
        return None
    kernel = kernel.then(Reordered(rows))
    if normalises:
        kernel = kernel.then(Scaled(scale[:, None]))
        bias = bias and bias._replace(shift=offset / scale)
    prefix = f"{kernel.reader[0]}/input"
    nodes = [
        Node("Transpose", (source,), (f"{prefix}/0",), {"perm": order}),
        Node("Reshape", (f"{prefix}/0",), (f"{prefix}/1",), {"shape": trace.shapes[target]}),
    ]
    for node in (node for node in trail if node.op == "Dropout"):
        inputs, outputs = (nodes[-1].output, *node.inputs[1:]), (f"{prefix}/{len(nodes)}",)
        nodes.append(dataclasses.replace(node, inputs=inputs, outputs=outputs))
    left = tuple((offset / scale).tolist()) if bias is None and offset.any() else ()
    return Flattened(nodes, kernel, bias, left)
