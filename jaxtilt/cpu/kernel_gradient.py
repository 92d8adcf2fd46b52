"""The gradient of a convolution's kernel as a matrix product, which XLA shares among the cores."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxtilt.cpu.patches import Features, Kernel, Pairs, chunks, is_small, patches

# The outputs of one group of images, so that the copies made of it stay in the cache.
CHUNK_VALUES = 2**19


def kernel_gradient(
    x: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs, dy: Features
) -> Kernel:
    """For a plain 2-D convolution of `x` with `kernel`, whose output has the gradient `dy`."""
    rows, columns, inputs, outputs = kernel.shape

    def whole_windows(x: Features, dy: Features) -> Kernel:
        return _product(patches(x, (rows, columns), strides, padding), dy).reshape(kernel.shape)

    def shifted(x: Features, dy: Features) -> Kernel:
        """Shifting one side across and the other down makes far fewer copies."""
        top, bottom = (rows - 1 - side for side in padding[0])
        across = patches(x, (1, columns), (1, 1), [(0, 0), padding[1]])
        down = patches(dy, (rows, 1), (1, 1), [(top, bottom), (0, 0)])
        total = _product(across, down).reshape(columns, inputs, rows, outputs)
        return total.transpose(2, 0, 1, 3)[::-1]

    part = whole_windows if max(strides) > 1 or is_small(kernel) else shifted
    most = CHUNK_VALUES * len(dy) // dy.size
    pairs = chunks(x, most), chunks(dy, most)
    zero = jnp.zeros_like(kernel)
    return lax.scan(lambda total, pair: (total + part(*pair), None), zero, pairs)[0]


def _product(inputs: Features, outputs: Features) -> Float[jax.Array, "inputs outputs"]:
    """The sum of the pixels' outer products. The barriers keep XLA from transposing a copy."""
    pair = lax.optimization_barrier([each.reshape(-1, each.shape[3]) for each in (inputs, outputs)])
    return lax.optimization_barrier(jnp.einsum("pi,po->io", *pair))
