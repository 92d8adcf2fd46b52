"""RayS: a search among the corners of the L∞ ball that sees only labels."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.decisions import Bracket, decide
from jaxtilt.attacks.steps.windows import picture
from jaxtilt.checks import integer
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.norms.linf import LINF

# The authors' setting: the L2 length at which bisection ends.
TOLERANCE = 1e-3


def rays(queries: int = 5000) -> Attack:
    """Flip the signs of ever smaller blocks of the perturbation, and keep what brings it nearer.

    One query at the current radius tells whether a flip helps, and only then is the radius
    bisected. The blocks are halves, quarters and so on of the values, channel after channel. It
    draws nothing at random. It is meant for untargeted goals; given a `start`, it begins from
    that image's perturbation, clipped to the radius.

    Chen and Gu, "RayS: A Ray Searching Method for Hard-label Adversarial Attack" (2020).

    Args:
        queries: the most steps for one image, of one query each.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> outcome = jt.attack(jax.random.key(0), rays(), model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.07
    """
    return Attack.of(_RayS(), integer("queries", queries, 1), norm=LINF.name)


class _State(NamedTuple):
    """`image` bisects along `ray` or, after that, tries it with the block at `first` flipped.

    A block of no values stands for the ray as it is.
    """

    image: Image
    ray: Image
    bracket: Bracket
    bisecting: Flag
    first: Count
    block: Count


@struct.dataclass
class _RayS:
    def init(self, key: Key, problem: Problem) -> _State:
        x, zero = problem.image, jnp.int32(0)
        ray = regions.within(problem.mask, jnp.ones_like(x))
        if problem.start is not None:
            ray = jnp.where((problem.start != x).any(), problem.start - x, ray)
        return _State(x + ray, ray, Bracket.below(1), jnp.bool_(False), zero, zero)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        probe, met = decide(problem, state.image)
        size, kept = problem.image.size, met & ~state.bisecting
        ray = jnp.where(kept, _flipped(state.ray, state.first, state.block), state.ray)
        bracket = optax.tree.where(
            state.bisecting, state.bracket.halved(met), Bracket.below(state.bracket.high)
        )
        wide = bracket.high - bracket.low > TOLERANCE / math.sqrt(size)
        bisecting = (kept | state.bisecting) & wide

        following = _following(state.first, state.block, size)
        first, block = optax.tree.where(state.bisecting, (state.first, state.block), following)
        tried = _flipped(ray, first, jnp.where(bisecting, 0, block))
        radius: Scalar = jnp.where(bisecting, bracket.middle, bracket.high)
        image = problem.image + jnp.clip(tried, -radius, radius)
        return _State(image, ray, bracket, bisecting, first, block), probe, False


def _following(first: Count, block: Count, size: int) -> tuple[Count, Count]:
    """The next block: further on, or the first of half the size, or after single values all."""
    more = (block > 0) & (first + block < size)
    smaller = jnp.where(block > 1, (block + 1) // 2, size)
    return jnp.where(more, first + block, 0), jnp.where(more, block, smaller)


def _flipped(ray: Image, first: Count, block: Count) -> Image:
    rows, columns, channels = picture(ray).shape
    places = np.arange(ray.size, dtype=np.int32).reshape(channels, rows, columns)
    places = np.moveaxis(places, 0, -1).reshape(ray.shape)
    return jnp.where((places >= first) & (places < first + block), -ray, ray)
