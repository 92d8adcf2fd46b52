"""Square Attack: a random search that reads logits and takes no gradient."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxtilt.attacks.protocol import Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps import regions, starts
from jaxtilt.attacks.steps.margins import TINY
from jaxtilt.attacks.steps.windows import Window, picture, window
from jaxtilt.checks import integer, number, one_of
from jaxtilt.core import noise
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm, normalize
from jaxtilt.norms.l1 import L1
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.linf import LINF

# The queries after which the squares' area halves.
HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000])
# The norms that have a search.
SQUARE_NORMS = (LINF.name, L2.name, L1.name)

# In L1, tuned on training images. The largest squares that are painted and erased, as shares of the
# usual area, and how often one is erased.
L1_AREA, L1_ERASED_AREA, L1_ERASING = 0.02, 0.1, 0.8
# The paint takes this share of ε times the area's root, give or take this factor.
L1_MASS, L1_MASS_RANGE = 2.0, 3.0
# A value this near to 0 or 1 is as good as there.
L1_LEAST_CHANGE = 0.1


def square(
    epsilon: Distance, norm: str = "linf", *, steps: int = 5000, area: float = 0.8
) -> Attack:
    """Redraw the perturbation in a random square, and keep the change if the loss rises.

    In L∞ the search starts from vertical stripes and sets each channel of the square to ±ε. In L2
    it starts from a grid of bumps, and moves the perturbation's mass from one square to a bump in
    another. In L1 it starts from scattered values at 0 or 1, and moves each channel of a small
    square towards 0 or 1, at the cost of another square or of all the rest. The loss is the margin
    for an untargeted goal, and the log-odds otherwise. Since it needs no gradient, it shows when a
    model's gradients mislead. With a mask, squares are placed and sized within it.

    Andriushchenko et al., "Square Attack: a Query-efficient Black-box Adversarial Attack via Random
    Search" (2020).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: "linf", "l2" or "l1".
        steps: the most queries for one image.
        area: the share of the image that the first squares cover.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = square(0.08)
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> outcome.success.tolist()
    [True]
    """
    method = _Square(number("area", area, 0, 1), as_convex_norm(one_of("norm", norm, SQUARE_NORMS)))
    return Attack.of(
        method, integer("steps", steps, 1), distance_setting("epsilon", epsilon, norm), norm
    )


class _State(NamedTuple):
    image: Image
    best: Image
    loss: Scalar


@struct.dataclass
class _Square:
    area: Scalar
    norm: ConvexNorm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        problem.check_scores()
        x, region = _pictures(problem)
        if self.norm is LINF:
            image = x + problem.epsilon * noise.signs(key, (1, *x.shape[1:]))
        elif self.norm is L2:
            image = x + problem.epsilon * normalize(regions.within(region, _tiles(key, x.shape)))
        else:
            image = starts.extreme_point(key, problem, L1, problem.epsilon)
        return _State(image.reshape(problem.image.shape), problem.image, jnp.float32(-jnp.inf))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        probe, goal = problem.query(state.image), problem.goal
        loss = (goal.objective if goal.targeted or goal.maximize else goal.surplus)(probe.logits)
        better = loss > state.loss
        best = jnp.where(better, state.image, state.best)

        x, region = _pictures(problem)
        area = self.area * 0.5 ** (problem.count > HALVINGS).sum()
        propose = {LINF: _repaint, L2: _move_mass, L1: _saturate}[self.norm]
        draws = noise.uniform(key, (5 + x.shape[2] + 3 * (self.norm is L1),))
        image = propose(draws, _Ball(x, problem.epsilon, region), picture(best), area)
        image = jnp.where(problem.count + 1 >= problem.steps, best, image.reshape(best.shape))
        return _State(image, best, jnp.where(better, loss, state.loss)), probe, False


class _Ball(NamedTuple):
    """Where the search may go. The arrays are `picture`s."""

    origin: Image
    epsilon: Scalar
    region: regions.Region


def _pictures(problem: Problem) -> tuple[Image, regions.Region]:
    return picture(problem.image), None if problem.mask is None else picture(problem.mask)


def _repaint(draws: jax.Array, ball: _Ball, best: Image, area: Scalar) -> Image:
    x, epsilon, region = ball
    if region is not None:
        # A patch has few squares of any one size, and would be asked the same ones over again.
        area *= draws[4]
    inside = regions.within(region, window(draws[:2], x.shape, area, region).mask())
    paint = jnp.where(draws[5:] < 0.5, -epsilon, epsilon)[None, None]
    # A query is never spent on the point that is already the best.
    new = (inside & (jnp.abs(jnp.clip(x + paint, 0, 1) - best) > 1e-6)).any()
    return jnp.where(inside, x + jnp.where(new, paint, -paint), best)


def _move_mass(draws: jax.Array, ball: _Ball, best: Image, area: Scalar) -> Image:
    x, epsilon, region = ball
    delta = best - x
    to, source = (window(at, x.shape, area, region, odd=True) for at in (draws[:2], draws[2:4]))
    inside, either = to.mask(), to.mask() | source.mask()
    turned = Window(to.columns, to.rows, to.width, to.height)
    bump = normalize(jnp.where(draws[4] < 0.5, _bump(to), _bump(turned)))
    by_channel = jax.vmap(normalize, -1, -1)
    old = by_channel(jnp.where(inside, delta, 0))
    signs = jnp.where(draws[5:] < 0.5, -1, 1)[None, None]
    new = by_channel(regions.within(region, old + bump * signs))
    channels = x.shape[2] if region is None else jnp.maximum(region.any((0, 1)).sum(), 1)
    unused = jnp.maximum(epsilon**2 - jnp.sum(delta**2), 0) / channels
    mass = jnp.sqrt(jnp.sum(jnp.where(either, delta**2, 0), (0, 1), keepdims=True) + unused)
    return x + epsilon * normalize(jnp.where(either, new * mass, delta))


def _saturate(draws: jax.Array, ball: _Ball, best: Image, area: Scalar) -> Image:
    x, epsilon, region = ball
    delta, (size, mass, erasing) = best - x, draws[-3:]
    inside = regions.within(
        region, window(draws[:2], x.shape, L1_AREA * area * size, region).mask()
    )
    # Each channel goes towards 0 or 1, but not where it already is.
    extreme = (draws[5:-3] < 0.5).astype(jnp.float32)[None, None]
    new = (inside & (jnp.abs(extreme - best) > L1_LEAST_CHANGE)).any((0, 1), keepdims=True)
    added = jnp.where(inside, jnp.where(new, extreme, 1 - extreme) - x, 0)
    most = epsilon * jnp.minimum(L1_MASS * area**0.5 * L1_MASS_RANGE ** (2 * mass - 1), 1)
    added *= jnp.minimum(most / jnp.maximum(L1.length(added), TINY), 1)

    source = window(draws[2:4], x.shape, L1_ERASED_AREA * area, delta != 0).mask()
    rest = jnp.where(inside | (source & (erasing < L1_ERASING)), 0, delta)
    left = jnp.maximum(epsilon - L1.length(added), 0)
    rest *= jnp.maximum(left / jnp.maximum(L1.length(rest), TINY), 1)
    return L1.project(x + rest, x, left) + added


def _bump(within: Window) -> jax.Array:
    """A peak in the window's upper half and a trough in its lower, each of concentric rings."""
    split = within.height // 2
    upper = within.rows < split
    height = jnp.where(upper, split, within.height - split)
    row = jnp.where(upper, within.rows, within.rows - split)
    ring = jnp.maximum(jnp.abs(row - height // 2), jnp.abs(within.columns - within.width // 2))
    rings = jnp.maximum(height, within.width) // 2 + 1
    # The sum of 1/k² for k from ring + 1 to rings, as an integral.
    level = 1 / (ring + 0.5) - 1 / (rings + 0.5)
    return jnp.where(within.mask(), jnp.where(upper, level, -level), 0).astype(jnp.float32)


def _tiles(key: Key, shape: tuple[int, ...]) -> jax.Array:
    """About five by five bumps, each with a random sign per channel."""
    height, width = (math.ceil(side / 5) for side in shape[:2])
    rows, columns = (jnp.asarray(axis) for axis in np.ogrid[: shape[0], : shape[1]])
    signs = noise.signs(key, (5, 5, shape[2]))
    bumps = _bump(Window(rows % height, columns % width, jnp.int32(height), jnp.int32(width)))
    return bumps[..., None] * signs[rows // height, columns // width]
