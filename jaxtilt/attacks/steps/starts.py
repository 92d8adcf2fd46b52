"""Random points around the clean image, which spend all of their length inside the mask."""

from jaxtilt.attacks.protocol import Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.core import noise
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms import ConvexNorm
from jaxtilt.norms.l1 import L1, best_move
from jaxtilt.norms.vectors import room


def in_ball(key: Key, problem: Problem, norm: ConvexNorm, radius: Scalar) -> Image:
    """A point drawn uniformly from the ball."""
    offset = regions.gathered(problem.mask, norm.in_ball(key, problem.image.shape), norm)
    return problem.image + radius * offset


def random_start(key: Key, problem: Problem, norm: ConvexNorm, radius: Scalar) -> Image:
    """Where a search begins: `in_ball` or, in L1, the projection of Gaussian noise.

    A uniform point of the L1 ball changes every value by so little that all runs would be alike.
    """
    if norm is not L1:
        return in_ball(key, problem, norm, radius)
    return L1.project(problem.image + _gaussian(key, problem), problem.image, radius)


def extreme_point(key: Key, problem: Problem, norm: ConvexNorm, radius: Scalar) -> Image:
    """A random extreme point of the ball. In L1 it is one of the ball's part inside the box."""
    origin = problem.image
    if norm is L1:
        draws = _gaussian(key, problem)
        return origin + best_move(draws, room(draws, origin), radius)
    return origin + radius * regions.gathered(problem.mask, norm.on_sphere(key, origin.shape), norm)


def _gaussian(key: Key, problem: Problem) -> Image:
    return regions.within(problem.mask, noise.normal(key, problem.image.shape))
