"""HopSkipJump: the usual baseline among attacks that see only labels."""

import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Problem
from jaxtilt.attacks.steps.bands import Bands, Components, White, components
from jaxtilt.attacks.steps.boundary_walk import BoundaryWalk, Walk
from jaxtilt.checks import integer, one_of
from jaxtilt.core.shapes import AnyArray, Image, Scalar
from jaxtilt.norms import Norm, as_norm, normalize
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.linf import LINF
from jaxtilt.pca.basis import Basis

# The L2 length of the first round's probes.
FIRST_PROBE = 0.1


def hop_skip_jump(
    norm: str = "l2",
    queries: int = 5000,
    *,
    samples: int = 100,
    basis: Basis | None = None,
    weights: AnyArray | None = None,
) -> Attack:
    """Bisect to the boundary, estimate its normal from random probes, step along it, and repeat.

    In round t, at distance r and with m values, ``samples * sqrt(t)`` probes of length r/m give
    the normal. The step along it, or along its sign in L∞, starts at ``r / sqrt(t)`` and halves
    until it meets the goal. `from_labels` needs far fewer queries.

    Chen et al., "HopSkipJumpAttack: A Query-Efficient Decision-Based Attack" (2020).

    Args:
        norm: "l2" or "linf".
        queries: the most steps for one image, of one query each.
        samples: the probes of the first round.
        basis: the components to draw probes from, in place of white noise.
        weights: how strongly each of them is drawn.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> outcome = jt.attack(jax.random.key(0), hop_skip_jump(), model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    method = _HopSkipJump(
        samples=integer("samples", samples, 1),
        components=components(basis, weights),
        norm=as_norm(one_of("norm", norm, (L2.name, LINF.name))),
    )
    return Attack.of(method, integer("queries", queries, 1), norm=norm)


@struct.dataclass
class _HopSkipJump(BoundaryWalk):
    components: Components | None
    norm: Norm = struct.field(pytree_node=False)

    def source(self, problem: Problem) -> tuple[Bands, None]:
        return White() if self.components is None else self.components, None

    def probe_size(self, problem: Problem, walk: Walk) -> Scalar:
        size = problem.image.size
        length = jnp.where(walk.round <= 1, FIRST_PROBE, self._distance(problem, walk) / size)
        return length / size**0.5

    def tolerance(self, problem: Problem, walk: Walk) -> float:
        return float(problem.image.size) ** (-2 if self.norm is LINF else -1.5)

    def path(self, problem: Problem, walk: Walk, place: Scalar) -> Image:
        delta = walk.anchor - problem.image
        if self.norm is LINF:
            radius = place * self._distance(problem, walk)
            return problem.image + jnp.clip(delta, -radius, radius)
        return problem.image + place * delta

    def leap(self, problem: Problem, walk: Walk, share: Scalar) -> Image:
        direction = jnp.sign(walk.normal) if self.norm is LINF else normalize(walk.normal)
        length = self._distance(problem, walk) / jnp.sqrt(jnp.maximum(walk.round, 1))
        return walk.anchor + share * length * direction

    def _distance(self, problem: Problem, walk: Walk) -> Scalar:
        return self.norm.length(walk.anchor - problem.image)
