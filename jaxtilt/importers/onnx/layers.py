"""Recognising the nodes that are Flax layers: dense, convolution, BatchNorm and LayerNorm."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxtilt.importers.onnx.flattening import flattened
from jaxtilt.importers.onnx.graph import Graph, Node
from jaxtilt.importers.onnx.operators.normalization import EPSILON
from jaxtilt.importers.onnx.operators.windows import Window
from jaxtilt.importers.onnx.tracing import Trace
from jaxtilt.importers.onnx.weights import Scaled, Transposed, Weight, weight_at

STATISTICS = ("mean", "var")
BEFORE_BIAS = ("Cast", "Identity", "Transpose")


class Layer(NamedTuple):
    """A node as a Flax layer.

    Attributes:
        kind: the class in ``flax.linen``.
        options: its constructor's keywords.
        weights: by Flax's names for them, the main one first.
        input: the value that it takes.
        axis: where that value has its features.
        before: new nodes that make its input.
        offset: what a dense layer with no bias adds to its input, if anything.
    """

    kind: str
    options: dict[str, Any]
    weights: dict[str, Weight]
    input: str
    axis: int
    before: tuple[Node, ...] = ()
    offset: tuple[float, ...] = ()


@dataclass(frozen=True)
class Recogniser:
    """`parameters` names the tensors that training may change; None stands for all."""

    graph: Graph
    trace: Trace
    parameters: Collection[str] | None

    def layer(self, node: Node) -> Layer | None:
        """The layer that a node is, if it is one."""
        if node.op in ("Gemm", "MatMul"):
            return self._dense(node)
        kinds = {
            "Conv": self._convolution,
            "BatchNormalization": self._batch_norm,
            "LayerNormalization": self._layer_norm,
        }
        takes_images = node.inputs[0] in self.trace.shapes
        return kinds[node.op](node) if node.op in kinds and takes_images else None

    def _parameter(self, node: Node, slot: int) -> Weight | None:
        weight = weight_at(self.graph, self.trace, node, slot)
        return weight if weight and weight.tensor in (self.parameters or [weight.tensor]) else None

    def _convolution(self, node: Node) -> Layer | None:
        kernel, bias = self._parameter(node, 1), self._parameter(node, 2)
        if kernel is None or not (bias or self._is_neutral(node, 2, 0)):
            return None
        attributes = {**node.attributes, "kernel_shape": kernel.shape[2:]}
        groups, features = attributes.pop("group", 1), kernel.shape[0]
        window, bias = Window.of(**attributes), bias or self._added_bias(node, 1)
        options = {
            "features": features,
            "kernel_size": window.sizes,
            "strides": window.strides,
            "padding": window.padding,
            "kernel_dilation": window.dilations,
            "feature_group_count": groups,
            "use_bias": bias is not None,
        }
        kernel = kernel.then(Transposed((*range(2, len(kernel.shape)), 1, 0)))
        weights = _present(kernel=kernel, bias=bias and bias.as_vector())
        return Layer("Conv", options, weights, node.inputs[0], 1)

    def _dense(self, node: Node) -> Layer | None:
        """The weights may stand on either side of the product."""
        on_left = node.inputs[0] not in self.trace.shapes
        name, kernel = node.inputs[on_left], self._parameter(node, int(not on_left))
        if kernel is None or len(kernel.shape) != 2 or name not in self.trace.shapes:
            return None
        axis = -2 if on_left and len(self.trace.shapes[name]) > 1 else -1
        turned = [bool(node.attributes.get(flag)) for flag in ("transA", "transB")]
        alpha, beta = (node.attributes.get(factor, 1) for factor in ("alpha", "beta"))
        bias = self._bias(node, 2, axis) if any(node.inputs[2:]) else None
        if not alpha or (bias and not beta) or not (bias or self._is_neutral(node, 2, 0)):
            return None
        bias = bias.then(Scaled(beta)) if bias else self._added_bias(node, axis)
        bias = bias and bias.as_vector()
        kernel = kernel.then(Transposed((1, 0))) if turned[not on_left] != on_left else kernel
        kernel = kernel.then(Scaled(alpha)) if alpha != 1 else kernel
        before: list[Node] = []
        offset: tuple[float, ...] = ()
        if turned[on_left]:
            *batch, rows, columns = range(len(self.trace.shapes[name]))
            swap = {"perm": (*batch, columns, rows)}
            before = [Node("Transpose", (name,), (f"{node.output}/input",), swap)]
        elif flat := flattened(self.graph, self.trace, name, axis, kernel, bias):
            before, kernel, bias, offset = flat
        options = {"features": self.trace.shapes[node.output][axis], "use_bias": bias is not None}
        name = before[-1].output if before else name
        weights = _present(kernel=kernel, bias=bias)
        return Layer("Dense", options, weights, name, axis, tuple(before), offset)

    def _bias(self, node: Node, slot: int, axis: int) -> Weight | None:
        """A node's input, if it has one value for each place along `axis` of the result."""
        bias, shape = self._parameter(node, slot), self.trace.shapes[node.output]
        if bias is None:
            return None
        sizes = (1,) * (len(shape) - len(bias.shape)) + bias.shape
        return bias if sizes[axis] == shape[axis] == math.prod(sizes) else None

    def _added_bias(self, layer: Node, axis: int) -> Weight | None:
        """The bias that a later ``Add`` gives a layer, perhaps behind a transposition."""
        name, rank = layer.output, len(self.trace.shapes[layer.output])
        while (node := self.graph.only_consumer(name)) and node.op in BEFORE_BIAS:
            if node.op == "Transpose":
                axis = node.attributes.get("perm", range(rank)[::-1]).index(axis % rank)
            name = node.output
        if not node or node.op != "Add":
            return None
        broadcasts = self.trace.shapes[node.output] != self.trace.shapes[name]
        return None if broadcasts else self._bias(node, 1 - node.inputs.index(name), axis)

    def _batch_norm(self, node: Node) -> Layer | None:
        mean, var = (weight_at(self.graph, self.trace, node, slot) for slot in (3, 4))
        if not (mean and var) or (affine := self._affine(node)) is None:
            return None
        options = _norm_options(node, affine) | {"momentum": node.attributes.get("momentum", 0.9)}
        return Layer("BatchNorm", options, affine | {"mean": mean, "var": var}, node.inputs[0], 1)

    def _layer_norm(self, node: Node) -> Layer | None:
        shape, affine = self.trace.shapes[node.output], self._affine(node)
        over_last = node.attributes.get("axis", -1) in (-1, len(shape) - 1)
        if not affine or not over_last or {each.shape for each in affine.values()} != {shape[-1:]}:
            return None
        options = _norm_options(node, affine) | {"use_fast_variance": False}
        return Layer("LayerNorm", options, affine, node.inputs[0], -1)

    def _affine(self, node: Node) -> dict[str, Weight] | None:
        """A normalisation's scale and bias, unless one is neither a parameter nor neutral."""
        scale, bias = self._parameter(node, 1), self._parameter(node, 2)
        if (scale or self._is_neutral(node, 1, 1)) and (bias or self._is_neutral(node, 2, 0)):
            return _present(scale=scale, bias=bias)
        return None

    def _is_neutral(self, node: Node, slot: int, neutral: float) -> bool:
        """Whether an input is left out, or is all `neutral`, as exporters write a missing one."""
        names = filter(None, node.inputs[slot : slot + 1])
        return all(np.all(self.trace.known.get(name) == neutral) for name in names)


def _norm_options(node: Node, affine: Collection[str]) -> dict[str, Any]:
    epsilon = node.attributes.get("epsilon", EPSILON)
    return {"epsilon": epsilon, "use_scale": "scale" in affine, "use_bias": "bias" in affine}


def _present(**weights: Weight | None) -> dict[str, Weight]:
    return {role: weight for role, weight in weights.items() if weight is not None}
