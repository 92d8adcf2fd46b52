"""A convolution whose gradients are fast on CPU, also inside ``scan`` and ``while_loop``.

XLA's CPU backend has a fast kernel for NHWC × HWIO convolutions only. JAX writes a convolution's
gradients in other layouts, and XLA converts those outside loop bodies but not inside, where they
run 9 to 33 times slower. Here both gradients are written in the fast layout to begin with.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxtilt.devices import on_cpu

LAYOUT = ("NHWC", "HWIO", "NHWC")
CHUNK_PIXELS = 4096
Pairs = tuple[tuple[int, int], ...]

_convolve = partial(lax.conv_general_dilated, dimension_numbers=LAYOUT)


def convolve(x: jax.Array, kernel: jax.Array, strides: Any, padding: Any) -> jax.Array:
    """A plain 2-D convolution of NHWC images with an HWIO kernel."""
    if not on_cpu():
        return _convolve(x, kernel, strides, padding)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    return _cpu(x, kernel, tuple(strides), tuple(map(tuple, padding)))


def chunks(x: jax.Array) -> jax.Array:
    """A batch in equal groups that fit the cache; in one, if several devices are to share it."""
    most = max(CHUNK_PIXELS // (x.shape[1] * x.shape[2]), 1) if jax.device_count() == 1 else len(x)
    size = max(n for n in range(1, most + 1) if len(x) % n == 0)
    return x.reshape(-1, size, *x.shape[1:])


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _cpu(x: jax.Array, kernel: jax.Array, strides: tuple[int, ...], padding: Pairs) -> jax.Array:
    return _widened(x, kernel, strides, padding)


def _widened(x: jax.Array, kernel: jax.Array, strides: Any, padding: Any, **options: Any) -> Any:
    """XLA's best kernel wants over 16 output channels: neighbouring pixels can supply them."""
    columns, outputs = kernel.shape[1], kernel.shape[3]
    width, group = x.shape[2] + sum(padding[1]) - columns + 1, 1 << (16 // outputs).bit_length()
    if max(*strides, *options.get("lhs_dilation", ())) > 1 or not 1 < group <= 8 or width % group:
        return _convolve(x, kernel, strides, padding, **options)
    shifts = [[(0, 0), (i, group - 1 - i), (0, 0), (0, 0)] for i in range(group)]
    wide = jnp.concatenate([jnp.pad(kernel, shift) for shift in shifts], axis=3)
    y = _convolve(x, wide, (1, group), padding)
    return y.reshape(*y.shape[:2], width, outputs)


def _forward(x: jax.Array, kernel: jax.Array, *settings: Any) -> tuple[jax.Array, Any]:
    return _cpu(x, kernel, *settings), (x, kernel)


def _backward(
    strides: tuple[int, ...], padding: Pairs, saved: Any, dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    to_input, to_kernel = [], []
    for axis, (stride, (low, _)) in enumerate(zip(strides, padding, strict=True)):
        size, window = x.shape[1 + axis], kernel.shape[axis]
        reach = (dy.shape[1 + axis] - 1) * stride + 1
        to_input.append((window - 1 - low, size - reach + low))
        to_kernel.append((low, reach + window - 1 - size - low))
    flipped = jnp.flip(kernel, (0, 1)).swapaxes(2, 3)
    dx = _widened(dy, flipped, (1, 1), to_input, lhs_dilation=strides)

    def add(total: jax.Array, pair: Any) -> tuple[jax.Array, None]:
        inputs, outputs = pair[0].transpose(3, 1, 2, 0), pair[1].transpose(1, 2, 0, 3)
        return total + _convolve(inputs, outputs, (1, 1), to_kernel, rhs_dilation=strides), None

    parts = chunks(x)
    zero = jnp.zeros_like(kernel).transpose(2, 0, 1, 3)
    total, _ = lax.scan(add, zero, (parts, dy.reshape(*parts.shape[:2], *dy.shape[1:])))
    return dx, total.transpose(1, 2, 0, 3)


_cpu.defvjp(_forward, _backward)
