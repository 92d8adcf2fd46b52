"""A convolution that is fast on CPU, with its gradients, also inside ``scan`` and ``while_loop``.

XLA's CPU backend has a fast kernel for NHWC × HWIO convolutions only, and for some shapes only.
Here the convolution and both its gradients are written in a form that it takes.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from jaxtilt.cpu import switch
from jaxtilt.cpu.kernel_gradient import kernel_gradient
from jaxtilt.cpu.patches import Features, Kernel, Pairs

LAYOUT = ("NHWC", "HWIO", "NHWC")
# From this many values in all patches, an unpadded convolution is slower than a padded one.
MOST_PATCH_VALUES = 6_000_000
# From this many multiplications, leaving out a stride's zeros pays for a longer compilation.
MOST_WITH_ZEROS = 200_000_000

Padding: TypeAlias = str | Pairs

_convolve = partial(lax.conv_general_dilated, dimension_numbers=LAYOUT)


def convolve(x: Features, kernel: Kernel, strides: Sequence[int], padding: Padding) -> Features:
    """A plain 2-D convolution of NHWC images with an HWIO kernel."""
    if not switch.enabled():
        return _convolve(x, kernel, strides, padding)
    return _cpu(x, kernel, tuple(strides), as_pairs(x, kernel, strides, padding))


def as_pairs(x: Features, kernel: Kernel, strides: Sequence[int], padding: Padding) -> Pairs:
    """The padding before and after each axis, where it may be given by name."""
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    return tuple((low, high) for low, high in padding)


def direct(x: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs) -> Features:
    """The convolution alone, for a caller that defines its gradients."""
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
    x: CustomVJPPrimal, kernel: CustomVJPPrimal, strides: tuple[int, ...], padding: Pairs
) -> tuple[Features, tuple[Features, Kernel, list[bool]]]:
    # A tree's structure is static. An attack need not even trace the kernel's gradient.
    wanted = [True] * kernel.perturbed
    return _cpu(x.value, kernel.value, strides, padding), (x.value, kernel.value, wanted)


def _backward(
    strides: tuple[int, ...],
    padding: Pairs,
    saved: tuple[Features, Kernel, list[bool]],
    dy: Features | SymbolicZero,
) -> tuple[Features | None, Kernel | None]:
    if isinstance(dy, SymbolicZero):
        return None, None
    x, kernel, wanted = saved
    arguments = x, kernel, strides, padding, dy
    return input_gradient(*arguments), kernel_gradient(*arguments) if wanted else None


def input_gradient(
    x: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs, dy: Features
) -> Features:
    """For a plain 2-D convolution of `x` with `kernel`, whose output has the gradient `dy`."""
    # As a convolution, the input's gradient is slow where it has few channels, as an image has,
    # and where turning the kernel round is most of the work.
    few_channels = x.shape[3] <= 8 and max(strides) == 1
    large_kernel = dy.size <= dy.shape[3] ** 2
    if few_channels or large_kernel or kernel.shape[:2] == strides:
        return _scattered(dy, kernel, strides, padding, x.shape)
    if max(strides) > 1 and x.size * kernel.size // x.shape[3] > MOST_WITH_ZEROS:
        return _by_phases(dy, kernel, strides, padding, x.shape)
    flipped = jnp.flip(kernel, (0, 1)).swapaxes(2, 3)
    return _widened(dy, flipped, (1, 1), input_padding(x, kernel, strides, padding, dy), strides)


def input_padding(
    x: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs, dy: Features
) -> Pairs:
    """What to put round `dy`, spaced out by the strides, so that convolving it covers `x`."""
    pairs = []
    for axis, (stride, (low, _)) in enumerate(zip(strides, padding, strict=True)):
        reach = (dy.shape[1 + axis] - 1) * stride + 1
        pairs.append((kernel.shape[axis] - 1 - low, x.shape[1 + axis] - reach + low))
    return pairs


def _by_phases(
    dy: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs, shape: tuple[int, ...]
) -> Features:
    """The input's gradient as a convolution whose channels are the pixels of one stride.

    That leaves out the zeros that a stride would put between the values of `dy`.
    """
    to_tiles, to_input = [], []
    for axis, (stride, (low, _)) in enumerate(zip(strides, padding, strict=True)):
        lead, front = math.ceil(low / stride), -low % stride
        reach = math.ceil((front + kernel.shape[axis]) / stride)
        to_tiles.append((front, reach * stride - front - kernel.shape[axis], 0))
        count = math.ceil(shape[1 + axis] / stride)
        to_input.append((reach - 1 - lead, count + lead - dy.shape[1 + axis]))
    (down, across), (inputs, outputs) = strides, kernel.shape[2:]
    kernel = lax.pad(kernel, np.zeros((), kernel.dtype), [*to_tiles, (0, 0, 0), (0, 0, 0)])
    tiles = kernel.reshape(len(kernel) // down, down, -1, across, inputs, outputs)
    tiles = lax.rev(tiles, (0, 2)).transpose(0, 2, 5, 1, 3, 4)
    dx = _widened(dy, tiles.reshape(*tiles.shape[:3], -1), (1, 1), to_input)
    count, rows, columns, _ = dx.shape
    dx = dx.reshape(count, rows, columns, down, -1).swapaxes(2, 3)
    return lax.slice(dx.reshape(count, rows * down, -1, inputs), (0,) * 4, shape)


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


_cpu = jax.custom_vjp(direct, nondiff_argnums=(2, 3))
_cpu.defvjp(_forward, _backward, symbolic_zeros=True)
