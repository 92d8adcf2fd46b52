"""The minimum-norm attack behind `evaluate`: a few dozen gradients, and nothing to tune."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.methods.minimum_norm.moves import Move, Sight, dense_move, sparse_move
from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps.directions import cheap_noise
from jaxtilt.checks import integer, one_of
from jaxtilt.norms import NORMS, length, normalize

# The steps of one round on an ordinary model, and on a rough one.
ROUND = {"l2": (26, 54), "linf": (28, 40), "l0": (36, 48)}
OVERTIME = 8
RETRIES = 3
RIVALS = 9
# A round whose last third still shrank the distance to this share has not settled. On a
# rough model, where late gains are the rule, it takes more.
SETTLED, SETTLED_IF_ROUGH = 0.92, 0.75
MOST_EFFORT = 1000


def minimum_norm(norm: str = "l2", *, effort: int = 1) -> Attack:
    """Find the smallest perturbation that meets the goal. L0 counts values.

    A round anneals a search along the boundary. It is longer where a few values hold most of the
    first gradient, which is the mark of a model that thresholds its pixels, as adversarial training
    makes one do. A round that finds nothing is tried again, and one that ends while the distance is
    still falling fast is followed up.

    Args:
        norm: "l0", "l2" or "linf".
        effort: about how many times the default cost to spend. Above 1, further rounds aim at the
            other likely classes from random starts, and a long last one refines the best result.
    """
    effort = integer("effort", effort, 1, MOST_EFFORT)
    longest = ROUND[one_of("norm", norm, NORMS)][1] + OVERTIME
    return Attack.of(_MinimumNorm(effort, norm), longest * (2 * effort + RETRIES), norm=norm)


class _State(NamedTuple):
    """The first three fields are the last `Move`, and `record` is the one that reached `best`.

    `pace` is the smallest radius that any round had a third of the way through, and `mark` is what
    `best` was two thirds of the way through this one.
    """

    image: jax.Array
    guide: jax.Array
    radius: jax.Array
    record: Move
    best: jax.Array
    round: jax.Array
    age: jax.Array
    roughness: jax.Array
    pace: jax.Array
    mark: jax.Array
    refining: jax.Array


@struct.dataclass
class _MinimumNorm:
    effort: jax.Array
    norm: str = struct.field(pytree_node=False)

    def init(self, key: jax.Array, problem: Problem) -> _State:
        zero, none, first = jnp.float32(0), jnp.float32(jnp.inf), jnp.int32(0)
        # A ReLU has no gradient at exactly 0, which would hide a backdoor in a black pixel.
        inside = jnp.clip(problem.image, 1e-6, 1 - 1e-6)
        start = Move(inside, jnp.zeros_like(inside), zero)
        return _State(*start, start, none, first, first, zero, none, none, jnp.bool_(False))

    def step(
        self, key: jax.Array, problem: Problem, state: _State
    ) -> tuple[_State, Probe, jax.Array]:
        x, goal, last = problem.image, problem.goal, Move(*state[:3])
        (usual, longest), refining = ROUND[self.norm], state.refining
        span = usual + (longest - usual) * state.roughness
        span = jnp.round(span * jnp.where(refining, jnp.maximum(self.effort / 2, 1), 1))
        heat = jnp.maximum(1 - state.age / (span - 2), 0) * jnp.where(refining, 0.5, 1)

        rivals = _rivals(problem, jnp.where(refining, 0, state.round))
        gap = jnp.abs(goal.surplus(problem.logits))
        blend = (0.2 if goal.targeted else 0.1) + 0.3 * state.roughness
        softness = gap * (blend * heat**2 + 1e-4) + 1e-30
        probe = problem.probe(lambda z: _soft_margin(problem, z, rivals, softness), state.image)
        assert probe.gradient is not None
        surplus, distance = problem.surplus(probe.logits), length(state.image - x, self.norm)
        better = (surplus > 0) & (distance < state.best)
        state = optax.tree.where(better, state._replace(record=last, best=distance), state)

        noise = cheap_noise(key, x.shape)
        gradient = jnp.where(probe.gradient.any(), probe.gradient, 1e-20 * (noise - 0.5))
        # The L1 norm of a unit vector, over its most: 0.8 for Gaussian entries.
        evenness = jnp.abs(normalize(gradient)).sum() / x.size**0.5
        measured = jnp.clip((0.45 - evenness) / 0.2, 0, 1)
        rough = jnp.where(problem.count == 0, measured, state.roughness)
        behind = goal.surplus(probe.logits) - goal.surplus(
            jnp.where(rivals, probe.logits, -jnp.inf)
        )
        overtime = jnp.maximum(state.age + 3 - span, 0)
        margin, timing = surplus - behind, (state.round, state.age, heat, overtime)
        sight = Sight(x, gap, margin, gradient, state.best, *timing, rough, noise, goal.targeted)
        move = sparse_move(last, sight) if self.norm == "l0" else dense_move(self.norm, last, sight)

        found, age = state.best < jnp.inf, state.age + 1
        checked = (age == span // 3) & ~refining & (self.norm != "l0")
        lagging = checked & found & (move.radius > 1.1 * state.pace)
        over = lagging | (age >= span + jnp.where(found, 0, OVERTIME))
        share = SETTLED + (SETTLED_IF_ROUGH - SETTLED) * rough
        settled = (state.best > share * state.mark) | (self.norm == "l0")
        final = settled & (refining | (found & (self.effort == 1)))
        final |= state.round + 1 >= self.effort + RETRIES
        state = state._replace(
            **optax.tree.where(over, self._restart(sight, state), move)._asdict(),
            round=state.round + over,
            age=jnp.where(over, 0, age),
            roughness=jnp.where(over & ~found, 1, rough),
            pace=jnp.where(checked, jnp.minimum(state.pace, move.radius), state.pace),
            mark=jnp.where(age == 2 * span // 3, state.best, state.mark),
            refining=jnp.where(over, found & (state.round + 1 >= self.effort), refining),
        )
        return state, probe, (over & final) | ((state.best == 1) & (self.norm == "l0"))

    def _restart(self, sight: Sight, state: _State) -> Move:
        """The next round's first point: a random one or, for the last round, the best so far."""
        x, found = sight.origin, state.best < jnp.inf
        if self.norm != "l0":
            size = jnp.where(found, state.best, 0.1 * length(jnp.ones_like(x), self.norm))
            x += (sight.noise - 0.5) * size / length(sight.noise - 0.5, self.norm)
        fresh = Move(x, jnp.zeros_like(x), jnp.float32(0))
        return optax.tree.where(found & (state.round + 1 >= self.effort), state.record, fresh)


def _rivals(problem: Problem, round: jax.Array) -> jax.Array:
    """The classes that count in a round: all in the first, then the label and one other."""
    goal, classes = problem.goal, len(problem.logits)
    if goal.targeted or goal.confidence is not None:
        return jnp.ones(classes, bool)
    likeliest = jax.lax.top_k(goal.split(problem.logits)[1], min(classes - 1, RIVALS))[1]
    each = jnp.arange(classes)
    return (round == 0) | (each == goal.classes) | (each == likeliest[round % len(likeliest)])


def _soft_margin(
    problem: Problem, logits: jax.Array, rivals: jax.Array, softness: jax.Array
) -> jax.Array:
    """The margin, with close rivals blended so that the search can drift to the nearest.

    The first step gives every class a say. An unlikely one is near if its gradient is steep, as
    that of a backdoor's class is.
    """
    goal = problem.goal
    if goal.confidence is not None:
        return goal.surplus(logits)
    own, others = goal.split(jnp.where(rivals, logits, -jnp.inf))
    scores = (others - others.max()) / softness
    if not goal.targeted:
        gaps = jnp.maximum(own - others + goal.margin, 1e-30)
        scores = jnp.where(problem.count == 0, -jnp.log(gaps), scores)
    weights = jax.lax.stop_gradient(jax.nn.softmax(scores))
    lead = jnp.sum(weights * jnp.where(weights > 0, others, 0)) - own
    return -lead if goal.targeted else lead
