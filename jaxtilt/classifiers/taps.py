"""Recording what one layer of a Linen or NNX classifier takes and gives."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Float

from jaxtilt.classifiers import modules
from jaxtilt.classifiers.layers import UnsupportedLayerError
from jaxtilt.classifiers.model import Model
from jaxtilt.core.shapes import Images


class Call(NamedTuple):
    """One call of a layer. In `inputs`, what its kernel multiplies is in the last axes."""

    inputs: jax.Array
    outputs: jax.Array


def tapped(model: Model, layer: str, images: Images) -> list[Call]:
    """Each call of the layer with this full name, as the model sees `images`."""
    record = _record_linen if isinstance(model.module, nn.Module) else _record_nnx
    calls = record(model, layer, images)
    if not calls:
        raise UnsupportedLayerError(
            layer,
            "the model never calls it, or only under a transform (scan, vmap, WeightNorm, "
            "SpectralNorm), or not as a dense layer or a convolution",
        )
    return calls


def patches(conv: nn.Conv, inputs: Float[jax.Array, "batch rows columns channels"]) -> Any:
    """A convolution's patches are its output under the identity kernel, whatever its geometry."""
    kernel = _identity((*conv.kernel_size, inputs.shape[-1]))  # type: ignore[misc]
    geometry = ("kernel_size", "strides", "padding", "input_dilation", "kernel_dilation")
    copier = nn.Conv(
        kernel.shape[-1],
        use_bias=False,
        dtype=jnp.float32,
        precision="highest",
        parent=None,
        **{name: getattr(conv, name) for name in geometry},
    )
    return copier.apply({"params": {"kernel": kernel}}, inputs)


def _identity(patch: Sequence[int]) -> jax.Array:
    return jnp.eye(math.prod(patch), dtype=jnp.float32).reshape(*patch, -1)


def _last(inputs: jax.Array, axes: Sequence[int]) -> jax.Array:
    return jnp.moveaxis(inputs, axes, range(-len(axes), 0))


def _linen_rows(module: nn.Module, layer: str, inputs: jax.Array) -> jax.Array:
    if isinstance(module, nn.ConvTranspose):
        raise UnsupportedLayerError(layer, "it is a transposed convolution")
    if isinstance(module, nn.ConvLocal):
        raise UnsupportedLayerError(
            layer, "it is a local convolution, with other weights at each position"
        )
    if isinstance(module, nn.Conv):
        if module.feature_group_count != 1:
            raise UnsupportedLayerError(layer, "it is a grouped convolution")
        return patches(module, inputs)
    if isinstance(module, nn.DenseGeneral):
        if module.batch_dims or np.size(module.features) > 1:
            raise UnsupportedLayerError(
                layer, "it is a DenseGeneral with batch axes or several output axes"
            )
        return _last(inputs, sorted(np.ravel(module.axis) % inputs.ndim))
    return inputs


def _record_linen(model: Model, layer: str, images: Images) -> list[Call]:
    """By ``sow``, which gets values out of ``nn.remat`` and ``nn.jit``."""
    # ``nn.jit`` reuses a trace unless the collections differ.
    collection = f"calls of {layer}"

    def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        module, outputs = context.module, call(*arguments, **keywords)
        if context.method_name == "__call__" and "/".join(module.path) == layer:
            inputs = _linen_rows(module, layer, (*arguments, *keywords.values())[0])
            module.sow(collection, "calls", Call(inputs, outputs))
        return outputs

    options = (*model.options, ("mutable", collection))
    with nn.intercept_methods(intercept):
        _, sown = modules.apply(model.module, model.variables, images, options)
    return jax.tree.leaves(sown, is_leaf=lambda node: isinstance(node, Call))


def _record_nnx(model: Model, layer: str, images: Images) -> list[Call]:
    calls: list[Call] = []
    outside = jax.extend.core.get_opaque_trace_state()

    def keep(inputs: jax.Array, outputs: jax.Array) -> jax.Array:
        if jax.extend.core.get_opaque_trace_state() == outside:
            calls.append(Call(inputs, outputs))
        return outputs

    def multiply(inputs: jax.Array, kernel: jax.Array, axes: Any, **keywords: Any) -> jax.Array:
        outputs = jax.lax.dot_general(inputs, kernel, axes, **keywords)
        return keep(_last(inputs, axes[0][0]), outputs)

    def convolve(inputs: jax.Array, kernel: jax.Array, *arguments: Any, **keywords: Any) -> Any:
        exact: Any = keywords | {"precision": "highest"}
        copier = _identity(kernel.shape[:-1]).astype(inputs.dtype)
        rows = jax.lax.conv_general_dilated(inputs, copier, *arguments, **exact)
        return keep(rows, jax.lax.conv_general_dilated(inputs, kernel, *arguments, **keywords))

    copy = modules.weights(model.module, model.variables)
    for path, module in sys.modules["flax.nnx"].iter_modules(copy):
        if "/".join(map(str, path)) == layer:
            module.conv_general_dilated, module.dot_general = convolve, multiply
    modules.call_nnx(copy, images, model.options)
    return calls
