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

from jaxtilt.classifiers.layers import unsupported
from jaxtilt.classifiers.modules import is_nnx


class Call(NamedTuple):
    """One call of a layer. In `inputs`, what its kernel multiplies is in the last axes."""

    inputs: jax.Array
    outputs: jax.Array


def tapped(classifier: Any, layer: str, images: jax.Array) -> list[Call]:
    """Each call of the layer with this full name, as an `as_classifier` module sees `images`."""
    record = _record_nnx if is_nnx(classifier.weights) else _record_linen
    calls = record(classifier, layer, images)
    if not calls:
        raise ValueError(
            f"the model never calls its layer {layer!r}, or only under a transform (scan, vmap, "
            "WeightNorm, SpectralNorm), or not as a dense layer or a convolution"
        )
    return calls


def patches(conv: nn.Conv, inputs: jax.Array) -> Any:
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


def _linen_rows(module: Any, layer: str, inputs: jax.Array) -> jax.Array:
    if isinstance(module, nn.ConvTranspose):
        raise unsupported(layer, "it is a transposed convolution")
    if isinstance(module, nn.ConvLocal):
        raise unsupported(layer, "it is a local convolution, with other weights at each position")
    if isinstance(module, nn.Conv):
        if module.feature_group_count != 1:
            raise unsupported(layer, "it is a grouped convolution")
        return patches(module, inputs)
    if isinstance(module, nn.DenseGeneral):
        if module.batch_dims or np.size(module.features) > 1:
            raise unsupported(layer, "it is a DenseGeneral with batch axes or several output axes")
        return _last(inputs, sorted(np.ravel(module.axis) % inputs.ndim))
    return inputs


def _record_linen(classifier: Any, layer: str, images: jax.Array) -> list[Call]:
    """By ``sow``, which gets values out of ``nn.remat`` and ``nn.jit``."""
    # ``nn.jit`` reuses a trace unless the collections differ.
    collection = f"calls of {layer}"

    def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        module, outputs = context.module, call(*arguments, **keywords)
        if context.method_name == "__call__" and "/".join(module.path) == layer:
            inputs = _linen_rows(module, layer, (*arguments, *keywords.values())[0])
            module.sow(collection, "calls", Call(inputs, outputs))
        return outputs

    recording = classifier.replace(options=(*classifier.options, ("mutable", collection)))
    with nn.intercept_methods(intercept):
        _, sown = recording(images)
    return jax.tree.leaves(sown, is_leaf=lambda node: isinstance(node, Call))


def _record_nnx(classifier: Any, layer: str, images: jax.Array) -> list[Call]:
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

    model = classifier.module()
    for path, module in sys.modules["flax.nnx"].iter_modules(model):
        if "/".join(map(str, path)) == layer:
            module.conv_general_dilated, module.dot_general = convolve, multiply
    classifier.call(model, images)
    return calls
