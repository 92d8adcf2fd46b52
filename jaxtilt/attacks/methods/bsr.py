"""Block shuffle and rotation."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxtilt.attacks.protocol import Attack, Distance
from jaxtilt.attacks.steps.momentum import with_momentum
from jaxtilt.attacks.steps.surrogates import area
from jaxtilt.checks import number
from jaxtilt.core.noise import uniform
from jaxtilt.core.shapes import Image, Key, Scalar


def bsr(
    epsilon: Distance,
    norm: str = "linf",
    *,
    steps: int = 10,
    copies: int = 20,
    step_size: Distance | None = None,
    decay: float = 1.0,
    angle: float = 24.0,
) -> Attack:
    """BSR, for transfer: `mi_fgsm` on copies that are cut into 2×2 blocks, shuffled and rotated.

    It is made for networks that know a photograph by its textures. A dense or linear surrogate
    makes nothing of such copies.

    Wang et al., "Boosting Adversarial Transferability by Block Shuffle and Rotation" (2024).

    Args:
        epsilon, norm, steps, step_size, decay: see `mi_fgsm`.
        copies: how many gradients each step sums.
        angle: the most that a block turns, in degrees. What turns into it is black.
    """
    transform = Partial(_shuffled_and_rotated, number("angle", angle, 0, 180))
    return with_momentum(
        transform, epsilon, norm, steps=steps, copies=copies, step_size=step_size, decay=decay
    )


def _shuffled_and_rotated(angle: Scalar, key: Key, image: Image) -> Image:
    """Two strips in any order, and two blocks in each. Every pixel is looked up at its source."""
    height, width = area(image)
    strips, upper, lower, left_turns, right_turns = uniform(key, (5, 2))
    rows, top, bottom = _swapped(strips, jnp.arange(height)[:, None], height)
    is_lower = top > 0
    blocks = [jnp.where(is_lower, lower[index], upper[index]) for index in range(2)]
    columns, left, right = _swapped(jnp.stack(blocks), jnp.arange(width), width)

    turns = [jnp.where(is_lower, pair[0], pair[1]) for pair in (left_turns, right_turns)]
    turn = jnp.deg2rad(angle) * (2 * jnp.where(left > 0, turns[1], turns[0]) - 1)
    middle_row, middle_column = (top + bottom - 1) / 2, (left + right - 1) / 2
    down, across = rows - middle_row, columns - middle_column
    rows = jnp.round(middle_row + jnp.cos(turn) * down - jnp.sin(turn) * across)
    columns = jnp.round(middle_column + jnp.sin(turn) * down + jnp.cos(turn) * across)

    inside = (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)
    places = jnp.where(inside, rows.astype(int) * width + columns.astype(int), height * width)
    pixels = image.reshape(height * width, -1)
    return pixels.at[places].get(mode="fill", fill_value=0).reshape(image.shape)


def _swapped(
    draws: jax.Array, places: jax.Array, side: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Cut an axis in two, and perhaps swap the parts: each place's source, and its part's ends."""
    cut = 1 + jnp.floor(draws[0] * (side - 1))
    source = (places + cut * (draws[1] < 0.5)) % side
    return source, jnp.where(source < cut, 0, cut), jnp.where(source < cut, cut, side)
