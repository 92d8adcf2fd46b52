"""A depthwise convolution as a sum of shifted images. XLA takes it one channel at a time."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtilt.cpu.convolution import input_padding
from jaxtilt.cpu.patches import Features, Kernel, Pairs

# Each place in the window is a term of its own, so larger windows are left to XLA.
LARGEST_WINDOW = 49


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs) -> Features:
    """NHWC images with a kernel of shape (rows, columns, 1, channels)."""
    return _weighted(_shifts(_padded(x, padding), kernel, strides), kernel)


def _backward(
    strides: Sequence[int], padding: Pairs, saved: tuple[Features, Kernel], dy: Features
) -> tuple[Features, Kernel]:
    x, kernel = saved
    back = input_padding(x, kernel, strides, padding, dy)
    dy = lax.optimization_barrier(dy)
    dx = _weighted(_shifts(_padded(dy, back, strides), kernel, (1, 1)), jnp.flip(kernel, (0, 1)))
    sums = [(shift * dy).sum((0, 1, 2)) for shift in _shifts(_padded(x, padding), kernel, strides)]
    return dx, jnp.stack(sums).reshape(kernel.shape)


convolve.defvjp(lambda x, kernel, *rest: (convolve(x, kernel, *rest), (x, kernel)), _backward)


def _padded(x: Features, padding: Pairs, spacing: Sequence[int] = (1, 1)) -> Features:
    rims = [(low, high, space - 1) for (low, high), space in zip(padding, spacing, strict=True)]
    x = lax.pad(lax.optimization_barrier(x), np.zeros((), x.dtype), [(0, 0, 0), *rims, (0, 0, 0)])
    return lax.optimization_barrier(x)


def _shifts(x: Features, kernel: Kernel, strides: Sequence[int]) -> list[Features]:
    """For each place in the window, the pixels that all windows have there."""
    count, rows, columns, channels = np.subtract(x.shape, (0, *kernel.shape[:2], 0)).tolist()
    return [
        lax.slice(
            x, (0, i, j, 0), (count, i + rows + 1, j + columns + 1, channels), (1, *strides, 1)
        )
        for i, j in np.ndindex(kernel.shape[:2])
    ]


def _weighted(shifts: list[Features], kernel: Kernel) -> Features:
    terms = zip(shifts, kernel.reshape(len(shifts), 1, 1, 1, -1), strict=True)
    return lax.optimization_barrier(jax.tree.reduce(jnp.add, [x * weight for x, weight in terms]))
