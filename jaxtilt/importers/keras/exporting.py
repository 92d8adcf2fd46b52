"""A Keras model as ONNX, on each backend, with its variables' names. This file imports keras.

Keras's own export needs further packages and loses those names, so it serves only TensorFlow.
"""

import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import keras
import numpy as np
import onnx

from jaxtilt.importers.keras.jaxprs import onnx_node, to_onnx

STATE = ("/moving_mean", "/moving_variance", "/mean", "/variance", "/count", "_state")


def export(model: keras.Model, example: np.ndarray) -> tuple[onnx.ModelProto, set[str] | None]:
    """The model for inputs like `example`, and the names of its parameters if they are known."""
    names = _variable_names(model)
    # A frozen layer is still a layer. Only statistics and seeds are never trained.
    parameters = {name for name in names.values() if not name.endswith(STATE)}
    if keras.backend.backend() == "jax":
        return _from_jax(model, example, names), parameters
    if keras.backend.backend() == "torch":
        return _from_torch(model, example, names), parameters
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        signature = [keras.InputSpec(shape=(None, *example.shape[1:]), dtype=example.dtype.name)]
        model.export(str(path), format="onnx", verbose=False, input_signature=signature)
        return onnx.load(path), None


def _variable_names(model: keras.Model) -> dict[int, str]:
    """By the variable's identity. Keras's paths need not be unique."""
    names: dict[int, str] = {}
    for index, variable in enumerate(model.variables):
        name = variable.path.removeprefix(f"{model.name}/")
        names[id(variable)] = f"{index}/{name}" if name in names.values() else name
    return names


def _from_jax(model: keras.Model, example: np.ndarray, names: dict[int, str]) -> onnx.ModelProto:
    variables = [*model.trainable_variables, *model.non_trainable_variables]
    count = len(model.trainable_variables)

    def forward(values: list[jax.Array], inputs: jax.Array) -> jax.Array:
        outputs, _ = model.stateless_call(values[:count], values[count:], inputs, training=False)
        return keras.tree.flatten(outputs)[0]

    weights = {names[id(variable)]: variable.numpy() for variable in variables}
    with (
        mock.patch.object(keras.layers.BatchNormalization, "call", _batch_norm),
        mock.patch.object(keras.layers.Dropout, "call", _dropout),
    ):
        return to_onnx(forward, weights, example)


def _batch_norm(layer: Any, inputs: jax.Array, training: Any = None, mask: Any = None) -> jax.Array:
    """One node in place of its arithmetic, so that the import can train it."""
    x = jnp.moveaxis(inputs.astype(layer.moving_mean.dtype), layer.axis, 1)
    scale = layer.gamma.value if layer.scale else np.ones(x.shape[1], x.dtype)
    bias = layer.beta.value if layer.center else np.zeros(x.shape[1], x.dtype)
    attributes = (("epsilon", layer.epsilon), ("momentum", layer.momentum))
    weights = (scale, bias, layer.moving_mean.value, layer.moving_variance.value)
    y = onnx_node.bind(x, *weights, op="BatchNormalization", attributes=attributes)
    return jnp.moveaxis(y, 1, layer.axis).astype(inputs.dtype)


def _dropout(layer: Any, inputs: jax.Array, training: Any = None) -> jax.Array:
    return onnx_node.bind(inputs, np.float32(layer.rate), op="Dropout", attributes=())


def _from_torch(model: keras.Model, example: np.ndarray, names: dict[int, str]) -> onnx.ModelProto:
    from jaxtilt.importers.pytorch import exporting

    with mock.patch.object(keras.layers.BatchNormalization, "call", _torch_batch_norm):
        proto = exporting.export(model, example)
    by_tensor = {id(variable.value): names[id(variable)] for variable in model.variables}
    tensors = model.named_parameters(remove_duplicate=False)
    renamed = {name: by_tensor.get(id(tensor), name) for name, tensor in tensors}
    for tensor in proto.graph.initializer:
        tensor.name = renamed.get(tensor.name, tensor.name)
    for node in proto.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    return proto


def _torch_batch_norm(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    from torch.nn import functional

    y = functional.batch_norm(
        inputs.movedim(layer.axis, 1),
        layer.moving_mean.value,
        layer.moving_variance.value,
        layer.gamma.value if layer.scale else None,
        layer.beta.value if layer.center else None,
        momentum=1 - layer.momentum,
        eps=layer.epsilon,
    )
    return y.movedim(1, layer.axis)
