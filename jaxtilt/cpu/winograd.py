"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016), for training on CPU.

It needs a quarter of the multiplications, all in matrix products, which XLA runs well. At 128
channels or more that takes 40% off a layer's time. Its rounding errors are some twenty times a
direct convolution's: harmless to training, but unwelcome in an attack, so only training uses it.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.cpu.convolution import Features, Kernel, Padding, chunks

MIN_CHANNELS = 64


def _transforms() -> tuple[np.ndarray, ...]:
    """For 2-D tiles: interpolate a product of polynomials at five points and at infinity."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack(
            [np.vander([0, 1, -1, 2, -0.5], terms, increasing=True), np.eye(terms)[-1]]
        )

    single = np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in single)


_INPUT, _KERNEL, _OUTPUT = _transforms()


def suits(x: Features, kernel: Kernel, strides: Sequence[int], padding: Padding) -> bool:
    """Whether this convolution can be done here, and gains by it."""
    three_by_three = kernel.shape[:2] == (3, 3) and tuple(strides) == (1, 1)
    keeps_size = bool(np.all(np.array(padding) == 1))
    whole_tiles = not np.mod(x.shape[1:3], 4).any()
    return three_by_three and keeps_size and whole_tiles and min(kernel.shape[2:]) >= MIN_CHANNELS


@jax.custom_vjp
def convolve(x: Features, kernel: Kernel) -> Features:
    """NHWC images with an HWIO kernel, at stride 1 and with a padding of 1."""
    weights = _mix(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))

    def one(chunk: jax.Array) -> jax.Array:
        count, rows, columns, _ = chunk.shape
        tiles = _mix(_OUTPUT, _mix(_INPUT, _tiles(chunk, 1)) @ weights)
        return tiles.reshape(4, 4, count, rows // 4, columns // 4, -1).transpose(2, 3, 0, 4, 1, 5)

    return jax.lax.map(one, chunks(x)).reshape(*x.shape[:3], -1)


def _backward(saved: tuple[Features, Kernel], dy: Features) -> tuple[Features, Kernel]:
    x, kernel = saved

    def add(total: jax.Array, pair: tuple[Features, Features]) -> tuple[jax.Array, None]:
        inputs, outputs = _mix(_INPUT, _tiles(pair[0], 1)), _mix(_OUTPUT.T, _tiles(pair[1], 0))
        return total + jnp.einsum("kti,kto->kio", inputs, outputs), None

    zero = jnp.zeros((36, *kernel.shape[2:]), x.dtype)
    total, _ = jax.lax.scan(add, zero, (chunks(x), chunks(dy)))
    dx = convolve(dy, jnp.flip(kernel, (0, 1)).swapaxes(2, 3))
    return dx, _mix(_KERNEL.T, total).reshape(kernel.shape)


convolve.defvjp(lambda x, kernel: (convolve(x, kernel), (x, kernel)), _backward)


def _tiles(x: jax.Array, border: int) -> jax.Array:
    """The 4×4 tiles with a border, as ``(place in the tile, tile, channel)``."""
    _, rows, columns, channels = x.shape
    pixels = np.arange(x.size // channels, dtype=np.int32).reshape(x.shape[:3])
    pixels = np.pad(pixels, [(0, 0), (border, border), (border, border)], constant_values=-1)
    span = range(4 + 2 * border)
    places = np.stack(
        [pixels[:, i : i + rows : 4, j : j + columns : 4].ravel() for i in span for j in span]
    )
    # Masking is twice as fast as gathering from a padded array.
    tiles = x.reshape(-1, channels).at[places.clip(0)].get(mode="promise_in_bounds")
    return tiles * (places >= 0)[..., None].astype(x.dtype)


def _mix(matrix: np.ndarray, tiles: jax.Array) -> jax.Array:
    return (matrix @ tiles.reshape(len(tiles), -1)).reshape(len(matrix), *tiles.shape[1:])
