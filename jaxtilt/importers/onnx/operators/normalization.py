"""Normalisation layers and dropout, as they act in evaluation."""

import jax
import jax.numpy as jnp

from jaxtilt.importers.onnx.operators.protocol import Context, Layout, Operand, Operator

EPSILON = 1e-5


def _standardized(x: Operand, axes: range | tuple[int, ...], epsilon: float) -> jax.Array:
    centred = x - jnp.mean(x, tuple(axes), keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, tuple(axes), keepdims=True) + epsilon)


def _batch(
    on: Context,
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    var: Operand,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Operand:
    """The training mode serves to standardise kernels, as in NFNets."""
    if training_mode:
        return _standardized(x, range(x.ndim - 1), epsilon) * scale + bias
    return (x - mean) * (scale * jax.lax.rsqrt(var + epsilon)) + bias


def _instance(
    on: Context, x: Operand, scale: Operand, bias: Operand, epsilon: float = EPSILON
) -> Operand:
    return _standardized(x, range(1, x.ndim - 1), epsilon) * scale + bias


def _group(
    on: Context,
    x: Operand,
    scale: Operand,
    bias: Operand,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Operand:
    """`scale` and `bias` have a value for each channel or, before opset 21, for each group."""
    grouped = x.reshape(len(x), -1, num_groups, x.shape[-1] // num_groups)
    y = _standardized(grouped, (1, 3), epsilon)
    return (y * scale.reshape(num_groups, -1) + bias.reshape(num_groups, -1)).reshape(x.shape)


def _layer(
    on: Context,
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Operand:
    y = _standardized(x, range(x.ndim)[axis:], epsilon) * scale
    return y if bias is None else y + bias


def _root_mean_square(
    on: Context,
    x: Operand,
    scale: Operand,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Operand:
    squares = jnp.mean(x**2, tuple(range(x.ndim)[axis:]), keepdims=True)
    return x * jax.lax.rsqrt(squares + epsilon) * scale


def _mean_variance(
    on: Context, x: Operand, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9
) -> Operand:
    mean, deviation = (each(x, on.axes(axes), keepdims=True) for each in (jnp.mean, jnp.std))
    return (x - mean) / (deviation + epsilon)


def _local_response(
    on: Context, x: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Operand:
    squares = jnp.pad(x**2, [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)])
    total = sum(squares[..., shift : shift + x.shape[-1]] for shift in range(size))
    return x / (bias + alpha / size * total) ** beta


def _dropout(
    on: Context,
    x: Operand,
    ratio: Operand | float | None = None,
    training_mode: Operand | None = None,
    seed: int = 0,
) -> Operand:
    return x


OPERATORS = {
    "BatchNormalization": Operator(_batch, Layout.CHANNELS_LAST),
    "Dropout": Operator(_dropout, Layout.ELEMENTWISE, static=(1, 2)),
    "GroupNormalization": Operator(_group, Layout.CHANNELS_LAST),
    "InstanceNormalization": Operator(_instance, Layout.CHANNELS_LAST),
    "LayerNormalization": Operator(_layer),
    "LRN": Operator(_local_response, Layout.CHANNELS_LAST),
    "MeanVarianceNormalization": Operator(_mean_variance, Layout.AXISWISE),
    "RMSNormalization": Operator(_root_mean_square),
}
