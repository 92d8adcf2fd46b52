"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016), for training on CPU.

It needs a quarter of the multiplications, all in matrix products, which XLA runs well. From 128
channels on, that takes 40% off a layer's time. Its rounding errors are some twenty times a
direct convolution's: harmless to training, but unwelcome in an attack, so only training uses it.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtilt.cpu.patches import Features, Kernel, Pairs, chunks, pixels_at, window_places

MIN_CHANNELS = 64
CHUNK_PIXELS = 4096


def _transforms() -> tuple[np.ndarray, ...]:
    """For 2-D tiles: interpolate a product of polynomials at five points and at infinity."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack(
            [np.vander([0, 1, -1, 2, -0.5], terms, increasing=True), np.eye(terms)[-1]]
        )

    single = np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in single)


_INPUT, _KERNEL, _OUTPUT = _transforms()


def suits(x: Features, kernel: Kernel, strides: Sequence[int], padding: Pairs) -> bool:
    """Whether this convolution can be done here, and gains by it."""
    three_by_three = kernel.shape[:2] == (3, 3) and tuple(strides) == (1, 1)
    keeps_size = bool(np.all(np.array(padding) == 1))
    whole_tiles = not np.mod(x.shape[1:3], 4).any()
    wide = min(kernel.shape[2:]) >= MIN_CHANNELS
    return three_by_three and keeps_size and whole_tiles and wide and x.dtype == np.float32


@jax.custom_vjp
def convolve(x: Features, kernel: Kernel) -> Features:
    """NHWC images with an HWIO kernel, at stride 1 and with a padding of 1."""
    weights = _mix(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))

    def one(chunk: Features) -> jax.Array:
        return _untiled(_mix(_INPUT, _tiles(chunk, 1)) @ weights, chunk.shape)

    return lax.map(one, _chunks(x)).reshape(*x.shape[:3], -1)


def _backward(saved: tuple[Features, Kernel], dy: Features) -> tuple[Features, Kernel]:
    """Both gradients are convolutions of `dy`, so they share its transformed tiles."""
    x, kernel = saved
    turned = _KERNEL[:, ::-1]
    weights = _mix(turned, kernel.reshape(9, *kernel.shape[2:]).swapaxes(1, 2))

    def one(total: jax.Array, pair: tuple[Features, Features]) -> tuple[jax.Array, jax.Array]:
        inputs, outputs = _mix(_OUTPUT.T, _tiles(pair[0], 0)), _mix(_INPUT, _tiles(pair[1], 1))
        total += jnp.einsum("kti,kto->kio", inputs, outputs)
        return total, _untiled(outputs @ weights, pair[0].shape)

    zero = jnp.zeros((36, *kernel.shape[2:]), x.dtype)
    total, dx = lax.scan(one, zero, (_chunks(x), _chunks(dy)))
    return dx.reshape(x.shape), _mix(turned.T, total).reshape(kernel.shape)


convolve.defvjp(lambda x, kernel: (convolve(x, kernel), (x, kernel)), _backward)


def _chunks(x: Features) -> jax.Array:
    return chunks(lax.optimization_barrier(x), CHUNK_PIXELS // (x.shape[1] * x.shape[2]))


def _tiles(x: Features, border: int) -> jax.Array:
    """The 4×4 tiles with a border, as ``(place in the tile, tile, channel)``."""
    side = 4 + 2 * border
    places = window_places(x, (side, side), (4, 4), [(border, border)] * 2)
    return pixels_at(x, places.reshape(-1, side**2).T).reshape(side**2, -1, x.shape[3])


def _untiled(products: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The output's pixels, in the order of images of this shape."""
    count, rows, columns, _ = shape
    tiles = _mix(_OUTPUT, products).reshape(4, 4, count, rows // 4, columns // 4, -1)
    return tiles.transpose(2, 3, 0, 4, 1, 5).reshape(count * rows * columns, -1)


def _mix(matrix: np.ndarray, tiles: jax.Array) -> jax.Array:
    return (matrix @ tiles.reshape(len(tiles), -1)).reshape(len(matrix), *tiles.shape[1:])
