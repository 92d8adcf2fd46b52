"""BatchNorm and ReLU as one operation, which reads its activations as few times as it can."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

EPSILON = 1e-5
MOMENTUM = 0.9


class BatchNorm(nn.Module):
    """Flax's BatchNorm followed by a ReLU. `axis_name` shares the statistics across a ``pmap``."""

    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shape = x.shape[-1:], jnp.float32
        scale = self.param("scale", nn.initializers.ones, *shape)
        bias = self.param("bias", nn.initializers.zeros, *shape)
        means = self.variable("batch_stats", "mean", jnp.zeros, *shape)
        variances = self.variable("batch_stats", "var", jnp.ones, *shape)
        if not train:
            return nn.relu(_standard(x, means.value, variances.value) * scale + bias)
        y, mean, variance = _training(x, scale, bias, self.axis_name)
        means.value = MOMENTUM * means.value + (1 - MOMENTUM) * mean
        variances.value = MOMENTUM * variances.value + (1 - MOMENTUM) * variance
        return y


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _training(
    x: jax.Array, scale: jax.Array, bias: jax.Array, axis_name: str | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The output and the batch's statistics. Only the output carries a gradient."""
    wide = x.astype(jnp.float32)
    mean, square = _shared(axis_name, _mean(wide), _mean(wide**2))
    variance = jnp.maximum(square - mean**2, 0)
    return nn.relu(_standard(x, mean, variance) * scale + bias).astype(x.dtype), mean, variance


def _forward(x: jax.Array, scale: jax.Array, bias: jax.Array, axis_name: Any) -> tuple[Any, Any]:
    y, mean, variance = _training(x, scale, bias, axis_name)
    return (y, mean, variance), (x, scale, bias, mean, variance)


def _backward(axis_name: str | None, saved: Any, cotangents: Any) -> tuple[jax.Array, ...]:
    """Two passes over x and dy. The barriers stop XLA from storing float32 copies between them."""
    x, scale, bias, mean, variance = saved

    def recompute(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        standard = _standard(x, mean, variance)
        return standard, jnp.where(standard * scale + bias > 0, dy.astype(jnp.float32), 0)

    x, dy = jax.lax.optimization_barrier((x, cotangents[0]))
    standard, passed = recompute(x, dy)
    x, dy, means = jax.lax.optimization_barrier((x, dy, (_mean(passed * standard), _mean(passed))))
    standard, passed = recompute(x, dy)
    slope, level = _shared(axis_name, *means)
    dx = (passed - level - standard * slope) * (scale * jax.lax.rsqrt(variance + EPSILON))
    count = x.size // x.shape[-1]
    return dx.astype(x.dtype), means[0] * count, means[1] * count


_training.defvjp(_forward, _backward)


def _standard(x: jax.Array, mean: jax.Array, variance: jax.Array) -> jax.Array:
    return (x.astype(jnp.float32) - mean) * jax.lax.rsqrt(variance + EPSILON)


def _mean(x: jax.Array) -> jax.Array:
    return x.mean(tuple(range(x.ndim - 1)))


def _shared(axis_name: str | None, *means: jax.Array) -> Any:
    return means if axis_name is None else jax.lax.pmean(means, axis_name)
