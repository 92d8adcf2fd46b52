"""JSMA: change the most salient pair of values at each step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import UNCAPPED, Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.checks import integer, number, one_of, traced
from jaxtilt.core.shapes import Flag, Image, Key, Logits, Scalar
from jaxtilt.norms import normalize
from jaxtilt.norms.l0 import L0


def jsma(
    *, on: str = "logits", theta: float = 1.0, budget: int | None = None, steps: int = 1000
) -> Attack:
    """The Jacobian-based saliency map attack. Its L0 distance counts values, not pixels.

    With α the gradient of the target's output and β that of the sum of the others, each step adds
    θ to the two values p and q that maximise ``-(α_p + α_q)(β_p + β_q)``, where the first sum must
    be positive and the second negative. It gives up when no such pair is left. An untargeted goal
    swaps the roles, with the label in the target's place. A step costs two gradients on logits and
    one on probabilities, whatever the number of classes.

    Papernot et al., "The Limitations of Deep Learning in Adversarial Settings" (2016).

    Args:
        on: "logits" (JSMA-Z) or "probabilities" (JSMA-F). The softmax is left to saturate, so the
            second fails on a distilled model, as it did in the paper on that defence.
        theta: what is added to each chosen value; negative to darken.
        budget: the most values to change. The paper allows 112 on MNIST.
        steps: the most pairs to change.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = jsma()
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    2.0
    """
    theta = number("theta", theta, -1, 1)
    if not traced(theta) and theta == 0:
        raise ValueError("theta must not be 0")
    limit = number("budget", UNCAPPED if budget is None else integer("budget", budget))
    method = _Jsma(theta, limit, one_of("on", on, ("logits", "probabilities")))
    return Attack.of(method, integer("steps", steps, 1), norm="l0")


def salient_pair(a: jax.Array, b: jax.Array, allowed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The allowed p ≠ q that maximise ``(a_p + a_q)(b_p + b_q)`` with both sums positive.

    Returns the two indices, and whether there is such a pair. The search is exact, in memory
    linear in the number of values. It pairs the most promising value with every other, and then
    strikes out all that it beats in both a and b, which cannot do better. It stops when the
    inequality of the means rules out the rest, usually after two or three rounds.
    """
    a, b = normalize(a), normalize(b)
    places = jnp.arange(len(a), dtype=jnp.int32)
    Carry = tuple[jax.Array, jax.Array, jax.Array]

    def try_next(carry: Carry) -> Carry:
        promise, best, pair = carry
        p = promise.argmax()
        first, second = a[p] + a, b[p] + b
        scores = jnp.where(allowed & (places != p) & (first > 0) & (second > 0), first * second, 0)
        pair = jnp.where(scores.max() > best, places[jnp.stack([p, scores.argmax()])], pair)
        promise = jnp.where((a <= a[p]) & (b <= b[p]), 0, promise)
        return promise, jnp.maximum(best, scores.max()), pair

    start = jnp.where(allowed, a + b, 0), jnp.zeros((), a.dtype), jnp.zeros(2, jnp.int32)
    _, best, pair = jax.lax.while_loop(lambda c: c[0].max() > jnp.sqrt(c[1]), try_next, start)
    return pair, best > 0


class _State(NamedTuple):
    image: Image


@struct.dataclass
class _Jsma:
    theta: Scalar
    budget: Scalar
    on: str = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        x, goal = state.image, problem.goal

        def gains(logits: Logits) -> jax.Array:
            """What has to rise. It is one output wherever the others' sum mirrors it."""
            outputs = logits if self.on == "logits" else jax.nn.softmax(logits)
            own, others = goal.split(outputs)
            rest = jnp.where(jnp.isneginf(others), 0, others).sum()
            rising, falling = (own, rest) if goal.targeted else (rest, own)
            if self.on == "probabilities":
                return rising[None]
            # A binary model's first logit may be a constant, which no pair could lower.
            return (rising - falling)[None] if len(logits) == 2 else jnp.stack([rising, -falling])

        probe = problem.probe(gains, x)
        slopes = jnp.sign(self.theta) * probe.gradient.reshape(-1, x.size)
        # A value that is all but saturated, as much of MNIST's ink is, would count and do nothing.
        allowed = jnp.where(self.theta > 0, 1 - x, x) > jnp.abs(self.theta) / 100
        allowed = regions.within(problem.mask, allowed).ravel()
        pair, found = salient_pair(slopes[0], slopes[-1], allowed)
        image = x.ravel().at[pair].add(self.theta).reshape(x.shape)
        spent = L0.length(image - problem.image) > self.budget
        done = (problem.surplus(probe.logits) > 0) | ~found | spent
        return _State(jnp.where(done, x, image)), probe, done
