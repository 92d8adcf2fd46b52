"""The shapes and layouts of a graph's values, found without computing on any image."""

from typing import NamedTuple

import jax
import numpy as np

from jaxtilt.importers.onnx.graph import Graph, Shape
from jaxtilt.importers.onnx.running import run
from jaxtilt.importers.onnx.tensors import Tensor, Value


class Trace(NamedTuple):
    """The shapes and stored orders of what depends on the images, and the values of the rest."""

    shapes: dict[str, Shape]
    orders: dict[str, Shape]
    known: dict[str, np.ndarray]


def trace(graph: Graph, input_shape: Shape) -> Trace:
    """For one group of images."""
    found = Trace({}, {}, {})

    def record(images: jax.Array) -> None:
        given: dict[str, Value] = {**graph.constants, graph.input: Tensor.of(images)}
        for name, value in run(graph.nodes, given, graph.opset).items():
            if isinstance(value, Tensor):
                found.shapes[name], found.orders[name] = value.shape, value.order
            elif isinstance(value, np.ndarray):
                found.known[name] = value

    jax.eval_shape(record, jax.ShapeDtypeStruct((1, *input_shape), np.float32))
    return found
