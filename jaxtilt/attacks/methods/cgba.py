"""CGBA and CGBA-H: geometric attacks in L2 that see only labels."""

import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Problem
from jaxtilt.attacks.steps.bands import Bands, Chosen, Components, White, components, frequencies
from jaxtilt.attacks.steps.boundary_walk import BoundaryWalk, Walk
from jaxtilt.checks import integer
from jaxtilt.core.shapes import AnyArray, Image, Scalar
from jaxtilt.norms.l2 import L2
from jaxtilt.pca.basis import Basis

# The authors' settings: the share of the frequencies along each axis that probes come from, the
# deviation of a probe along each of them, and the L2 length at which bisection ends.
LOW_FREQUENCIES, DEVIATION, TOLERANCE = 1 / 4, 2e-4, 1e-4


def cgba(
    queries: int = 5000,
    *,
    samples: int = 30,
    basis: Basis | None = None,
    weights: AnyArray | None = None,
) -> Attack:
    """Search for the boundary along a semicircle, in the plane of its estimated normal.

    The semicircle's diameter joins the clean image to the current point, so all of it is nearer,
    and it crosses a flat boundary at the nearest point in that plane. Round t estimates the normal
    from ``samples * sqrt(t)`` probes of low frequency. A targeted goal's boundary is more curved,
    so it gets CGBA-H: halve the angle to the normal until the semicircle meets the goal, and bisect
    from there towards the clean image.

    Reza et al., "CGBA: Curvature-aware Geometric Black-box Attack" (2023).

    Args:
        queries: the most steps for one image, of one query each.
        samples: the probes of the first round.
        basis: the components to draw probes from, in place of the lowest cosine waves.
        weights: how strongly each of them is drawn.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> outcome = jt.attack(jax.random.key(0), cgba(), model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    method = _CGBA(integer("samples", samples, 1), components(basis, weights))
    return Attack.of(method, integer("queries", queries, 1), norm=L2.name)


@struct.dataclass
class _CGBA(BoundaryWalk):
    components: Components | None

    def source(self, problem: Problem) -> tuple[Bands, Chosen | None]:
        if self.components is not None:
            return self.components, None
        bands = frequencies(problem.image)
        if isinstance(bands, White):
            return bands, None
        return bands, bands.below(problem.image, LOW_FREQUENCIES)

    def probe_size(self, problem: Problem, walk: Walk) -> Scalar:
        return jnp.float32(DEVIATION * LOW_FREQUENCIES)

    def tolerance(self, problem: Problem, walk: Walk) -> Scalar:
        return TOLERANCE / L2.length(walk.anchor - problem.image)

    def leaps(self, problem: Problem) -> bool:
        return problem.goal.targeted

    def path(self, problem: Problem, walk: Walk, place: Scalar) -> Image:
        line = problem.image + place * (walk.anchor - problem.image)
        if problem.goal.targeted:
            return line
        arc = _Semicircle(problem.image, walk).at((1 - place) * jnp.pi / 2)
        return jnp.where(walk.round == 0, line, arc)

    def leap(self, problem: Problem, walk: Walk, share: Scalar) -> Image:
        semicircle = _Semicircle(problem.image, walk)
        return semicircle.at(share * semicircle.angle_of_normal / 2)


class _Semicircle:
    """From the anchor to the clean image, on the side of the normal."""

    def __init__(self, origin: Image, walk: Walk) -> None:
        self.origin, self.diameter = origin, walk.anchor - origin
        length = L2.length(self.diameter)
        along = jnp.sum(walk.normal * self.diameter) / _nonzero(length)
        rest = walk.normal - along / _nonzero(length) * self.diameter
        across = L2.length(rest)
        self.sideways = length / _nonzero(across) * rest
        self.angle_of_normal = jnp.arctan2(across, along)

    def at(self, angle: Scalar) -> Image:
        """The point that is seen from the clean image at this angle to the anchor."""
        cosine = jnp.cos(angle)
        return self.origin + cosine * (cosine * self.diameter + jnp.sin(angle) * self.sideways)


def _nonzero(length: Scalar) -> Scalar:
    return jnp.where(length > 0, length, 1)
