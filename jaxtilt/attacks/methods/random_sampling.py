"""Random sampling, the baseline that every optimising attack has to beat."""

from typing import NamedTuple

from flax import struct

from jaxtilt.attacks.protocol import Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps import starts
from jaxtilt.checks import integer
from jaxtilt.core.shapes import Image, Key
from jaxtilt.norms import ConvexNorm, as_convex_norm


def random_sampling(
    epsilon: Distance, norm: str = "linf", *, steps: int = 1000, interior: bool = False
) -> Attack:
    """Try independent random points at distance ε: corners of the L∞ ball, or on the L2 sphere.

    If this fools a model where a gradient attack fails, the gradients are obfuscated (Athalye,
    Carlini and Wagner, "Obfuscated Gradients Give a False Sense of Security", 2018).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: "linf", "l2" or "l1". In L1 random values go to 0 or 1 until ε is spent.
        steps: the most queries for one image.
        interior: draw uniformly from the whole ball instead.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jax.numpy.array([3.0, 4.0]) - 4, jax.numpy.array([[0.5, 0.5]])
    >>> method = random_sampling(0.08)
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> outcome.success.tolist()
    [True]
    """
    method = _Sampling(as_convex_norm(norm), bool(interior))
    return Attack.of(
        method, integer("steps", steps, 1), distance_setting("epsilon", epsilon, norm), norm
    )


class _State(NamedTuple):
    image: Image


@struct.dataclass
class _Sampling:
    norm: ConvexNorm = struct.field(pytree_node=False)
    interior: bool = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        draw = starts.in_ball if self.interior else starts.extreme_point
        return _State(draw(key, problem, self.norm, problem.epsilon))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        return self.init(key, problem), problem.query(state.image), False
