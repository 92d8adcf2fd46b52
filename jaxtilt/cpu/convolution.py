"""A convolution that is fast on CPU, with its gradients, also inside ``scan`` and ``while_loop``.

XLA's CPU backend has a fast kernel for NHWC × HWIO convolutions only, and for some shapes only.
Here the convolution and both its gradients are written in a form that it takes.
"""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jaxtilt.cpu import switch

LAYOUT = ("NHWC", "HWIO", "NHWC")
# The pixels of one group of images in a kernel's gradient, so that it stays in the cache.
CHUNK_PIXELS = 4096
# From this many values in all patches, an unpadded convolution is slower than a padded one.
MOST_PATCH_VALUES = 6_000_000

Features: TypeAlias = Float[jax.Array, "batch rows columns channels"]
Kernel: TypeAlias = Float[jax.Array, "rows columns inputs outputs"]
Pairs: TypeAlias = Sequence[tuple[int, int]]
Padding: TypeAlias = str | Pairs

_convolve = partial(lax.conv_general_dilated, dimension_numbers=LAYOUT)


def convolve(x: Features, kernel: Kernel, strides: Sequence[int], padding: Padding) -> Features:
    """A plain 2-D convolution of NHWC images with an HWIO kernel."""
    if not switch.enabled():
        return _convolve(x, kernel, strides, padding)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    return _cpu(x, kernel, tuple(strides), tuple((low, high) for low, high in padding))


def chunks(x: Features) -> Float[jax.Array, "groups group rows columns channels"]:
    """A batch in equal groups that fit the cache; in one, if several devices are to share it."""
    most = max(CHUNK_PIXELS // (x.shape[1] * x.shape[2]), 1) if jax.device_count() == 1 else len(x)
    size = max(n for n in range(1, most + 1) if len(x) % n == 0)
    return x.reshape(-1, size, *x.shape[1:])


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _cpu(x: Features, kernel: Kernel, strides: tuple[int, ...], padding: Pairs) -> Features:
    # Without padding, jax 0.10 copies out all the patches, which for many is six times slower.
    window = kernel.shape[0] * kernel.shape[1]
    if not np.any(padding) and max(strides) == 1 < window and x.size * window > MOST_PATCH_VALUES:
        return _convolve(x, kernel, strides, ((1, 1), (1, 1)))[:, 1:-1, 1:-1]
    return _widened(x, kernel, strides, padding)


def _widened(
    x: Features,
    kernel: Kernel,
    strides: Sequence[int],
    padding: Pairs,
    dilation: Sequence[int] = (1, 1),
) -> Features:
    """XLA's best kernel wants over 16 output channels: neighbouring pixels can supply them."""
    columns, outputs = kernel.shape[1], kernel.shape[3]
    width = x.shape[2] + sum(padding[1]) - columns + 1
    group = 2 ** (16 // outputs).bit_length()
    if max(*strides, *dilation) > 1 or not 1 < group <= 8 or width % group:
        return _convolve(x, kernel, strides, padding, lhs_dilation=dilation)
    shifts = [[(0, 0), (i, group - 1 - i), (0, 0), (0, 0)] for i in range(group)]
    wide = jnp.concatenate([jnp.pad(kernel, shift) for shift in shifts], axis=3)
    y = _convolve(x, wide, (1, group), padding)
    return y.reshape(*y.shape[:2], width, outputs)


def _forward(
    x: Features, kernel: Kernel, strides: tuple[int, ...], padding: Pairs
) -> tuple[Features, tuple[Features, Kernel]]:
    return _cpu(x, kernel, strides, padding), (x, kernel)


def _backward(
    strides: tuple[int, ...], padding: Pairs, saved: tuple[Features, Kernel], dy: Features
) -> tuple[Features, Kernel]:
    x, kernel = saved
    to_input, to_kernel = [], []
    for axis, (stride, (low, _)) in enumerate(zip(strides, padding, strict=True)):
        size, window = x.shape[1 + axis], kernel.shape[axis]
        reach = (dy.shape[1 + axis] - 1) * stride + 1
        to_input.append((window - 1 - low, size - reach + low))
        to_kernel.append((low, reach + window - 1 - size - low))
    # As a convolution, the input's gradient is slow where it has few channels, as an image has,
    # where it is mostly a stride's zeros, and where turning the kernel round is most of the work.
    few_channels = x.shape[3] <= 8 and max(strides) == 1
    large_kernel = dy.size <= dy.shape[3] ** 2
    if few_channels or large_kernel or kernel.shape[:2] == strides:
        dx = _scattered(dy, kernel, strides, padding, x.shape)
    else:
        flipped = jnp.flip(kernel, (0, 1)).swapaxes(2, 3)
        dx = _widened(dy, flipped, (1, 1), to_input, dilation=strides)

    def add(total: jax.Array, pair: tuple[Features, Features]) -> tuple[jax.Array, None]:
        inputs, outputs = pair[0].transpose(3, 1, 2, 0), pair[1].transpose(1, 2, 0, 3)
        return total + _convolve(inputs, outputs, (1, 1), to_kernel, rhs_dilation=strides), None

    parts = chunks(x)
    zero = jnp.zeros_like(kernel).transpose(2, 0, 1, 3)
    total, _ = lax.scan(add, zero, (parts, dy.reshape(*parts.shape[:2], *dy.shape[1:])))
    return dx, total.transpose(1, 2, 0, 3)


def _scattered(
    dy: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs, shape: tuple[int, ...]
) -> Features:
    """The input's gradient as one matrix product, whose shifted slices are then added up.

    The kernel is cut into tiles of one stride, and each tile gives a slice.
    """
    reach = np.ceil(np.divide(kernel.shape[:2], strides)).astype(int)
    extra = reach * strides - kernel.shape[:2]
    kernel = jnp.pad(kernel, [(0, extra[0]), (0, extra[1]), (0, 0), (0, 0)])
    kernel = kernel.reshape(reach[0], strides[0], reach[1], -1, kernel.shape[3]).swapaxes(1, 2)
    # The barriers keep padding out of the loop that adds, which it would slow tenfold.
    rims = [(0, 0), *zip(reach - 1, reach - 1, strict=True), (0, 0)]
    shares = jnp.einsum("nhwo,ko->nhwk", dy, kernel.reshape(-1, dy.shape[3]))
    shares = lax.optimization_barrier(jnp.pad(shares, rims))
    shares = shares.reshape(*shares.shape[:3], *reach, -1)
    rows, columns = shares.shape[1:3] - reach + 1
    slices = [
        shares[:, top : top + rows, left : left + columns, reach[0] - 1 - top, reach[1] - 1 - left]
        for top, left in np.ndindex(*reach)
    ]
    total = jax.tree.reduce(jnp.add, slices)
    total = total.reshape(len(dy), rows, columns, strides[0], -1).swapaxes(2, 3)
    total = total.reshape(len(dy), rows * strides[0], columns * strides[1], -1)
    cuts = [(-padding[i][0], shape[1 + i] + padding[i][0] - total.shape[1 + i], 0) for i in (0, 1)]
    total = lax.optimization_barrier(total) if max(strides) > 1 else total
    return lax.pad(total, np.zeros((), total.dtype), [(0, 0, 0), *cuts, (0, 0, 0)])


_cpu.defvjp(_forward, _backward)
