"""A graph as a Linen module."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from jaxtilt.importers.onnx.graph import Graph, Node, Shape
from jaxtilt.importers.onnx.inputs import InputSettings
from jaxtilt.importers.onnx.running import run
from jaxtilt.importers.onnx.tensors import Tensor, Value, channels_last

DEFAULT_DROPOUT = 0.5
# The collection that tells, for a layer with no bias, what is added to its input as it multiplies.
INPUT_OFFSETS = "input_offsets"


class Parameter(NamedTuple):
    """A weight outside any layer: its name in Flax and in the graph, and how it starts anew."""

    name: str
    value: str
    shape: Shape
    is_factor: bool


class ImportedNet(nn.Module):
    """An imported network: from channels-last images in [0, 1] to logits.

    Attributes:
        graph: its nodes. Those of the kind ``Layer`` are Flax submodules.
        parameters: its weights outside layers.
        image_shape: the rows, columns and channels of an image.
        any_size: whether other rows and columns will do too.
        group: the batch size that the graph was written for. Any batch size can be given.
        settings: how its graph takes the images.
        axis_name: shares BatchNorm's statistics across a ``pmap``.
    """

    graph: Graph
    parameters: tuple[Parameter, ...]
    image_shape: Shape
    any_size: bool = False
    group: int = 1
    settings: InputSettings = InputSettings()
    axis_name: str | None = None

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch rows columns *channels"], train: bool = False
    ) -> Float[Array, "batch classes"]:
        count, layers = len(images), dict[str, Callable[..., jax.Array]]()
        known: dict[str, Value] = {**self.graph.constants, self.graph.input: self._grouped(images)}
        for name, value, shape, is_factor in self.parameters:
            start = nn.initializers.ones if is_factor else nn.initializers.normal()
            known[value] = jnp.asarray(self.param(name, start, shape))

        def call_layer(node: Node, x: Tensor, *others: Value | None) -> Tensor:
            if node.op == "Dropout":
                return x.holding(_dropout(node, *others)(x.data, deterministic=not train))
            if node.name not in layers:
                layers[node.name] = self._layer(node, train)
            layer, offset = layers[node.name], node.attributes.get("offset")
            return self._applied(
                partial(_offset, layer, offset) if offset else layer, node, x, count
            )

        logits = run(self.graph.nodes, known, self.graph.opset, call_layer)[self.graph.output]
        assert isinstance(logits, Tensor)
        classes = math.prod(logits.shape) // self.group
        return logits.stacked().reshape(-1, classes)[:count]

    @nn.nowrap
    def _grouped(self, images: Float[Array, "batch rows columns *channels"]) -> Tensor:
        """The images, filled up to whole groups."""
        pixels = jnp.asarray(images, jnp.float32)
        pixels = pixels[..., None] if pixels.ndim == 3 else pixels
        area = pixels.shape[1:3] if self.any_size else self.image_shape[:2]
        if pixels.shape[1:] != (*area, self.image_shape[2]):
            raise ValueError(
                f"the model takes images of shape {self.image_shape}, not {images.shape[1:]}"
            )
        groups = -(-len(pixels) // self.group)
        shape = (self.group, *pixels.shape[1:])
        return Tensor(_filled(pixels, groups * self.group), shape, (0, 1, 2, 3), groups)

    @nn.nowrap
    def _layer(self, node: Node, train: bool) -> Callable[..., jax.Array]:
        kind, options = node.attributes["kind"], node.attributes["options"]
        if kind == "BatchNorm":
            return nn.BatchNorm(not train, axis_name=self.axis_name, name=node.name, **options)
        if kind != "LayerNorm" and not self.is_initializing():
            # Flax traces an initialiser to check a weight's shape, and random ones are slow.
            options = options | {"kernel_init": nn.initializers.zeros}
        return getattr(nn, kind)(name=node.name, **options)

    @nn.nowrap
    def _applied(
        self, layer: Callable[..., jax.Array], node: Node, x: Tensor, count: int
    ) -> Tensor:
        """The layer sees its features last, and only the `count` real images."""
        if x.ndim == 1:
            return Tensor.of(layer(x.stacked()))
        if node.attributes["kind"] == "Conv":
            x = x.stored_as(channels_last(x.ndim))
        else:
            axis = node.attributes["axis"] % x.ndim
            x = x.stored_as((*(other for other in x.order if other != axis), axis))
        rows = count if x.shape[x.order[0]] == self.group else len(x.data)
        return x.holding(_filled(layer(x.data[:rows]), len(x.data)))


def _offset(dense: Any, offset: tuple[float, ...], x: jax.Array) -> jax.Array:
    """``dense(x + offset)``, while the layer itself, which has no bias, receives x."""
    return dense(x) + jnp.asarray(offset) @ dense.variables["params"]["kernel"]


def _dropout(node: Node, ratio: Value | None = None, *_: Value | None) -> nn.Dropout:
    given = ratio.item() if isinstance(ratio, np.ndarray) else DEFAULT_DROPOUT
    return nn.Dropout(node.attributes.get("ratio", given))


def _filled(x: jax.Array, rows: int) -> jax.Array:
    """With its last row repeated."""
    widths = [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1)
    return x if rows == len(x) else jnp.pad(x, widths, "edge")
