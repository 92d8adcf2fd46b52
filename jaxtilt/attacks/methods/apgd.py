"""Auto-PGD: projected ascent with momentum, and a step size that halves when progress stalls."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.protocol import Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps import starts
from jaxtilt.attacks.steps.losses import LOSSES, Loss, dlr
from jaxtilt.checks import integer, one_of
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm
from jaxtilt.norms.l0 import L0
from jaxtilt.norms.l1 import L1

# l1-APGD's checkpoints, in percent of the steps. The best point has become sparser at one if it
# changes less than this share of the values that it changed at the last.
L1_PERIOD, SPARSER = 4, 0.95
# Otherwise the step size is divided by this, down to this share of ε.
L1_SLOWING, L1_LEAST_STEP = 1.5, 0.1


def apgd(
    epsilon: Distance,
    norm: str = "linf",
    *,
    steps: int = 100,
    restarts: int = 1,
    loss: str = "log_odds",
    targets: int = 9,
) -> Attack:
    """PGD with no step size to choose.

    With ``z = Π(x_k + η sign ∇L)``, the next point is ``Π(x_k + ¾ (z - x_k) + ¼ (x_k - x_{k-1}))``.
    η starts at 2ε. At checkpoints that come ever closer together, it halves and the search returns
    to its best point, unless more than three quarters of the latest steps raised the loss.

    In L1 there is no momentum, and a step is sparse, as `pgd`'s is. η starts at ε, and at each
    checkpoint falls by a third, down to ε/10. If the best point has become sparser meanwhile, the
    search instead returns to it with η = ε.

    Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
    Parameter-free Attacks" (2020), and "Mind the Box: l1-APGD for Sparse Adversarial Attacks on
    Image Classifiers" (2021).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: "linf", "l2" or "l1".
        steps: the steps of one run.
        restarts: runs from new random points; with "dlr", for each target.
        loss: one of `pgd`'s, where the default makes this APGD-CE; or "dlr", which makes it APGD-T:
            one run towards each wrong class, on a loss that ignores the scale of the logits.
        targets: with "dlr", how many wrong classes to try, the most likely first.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = apgd(0.08)
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> outcome.success.tolist()
    [True]
    """
    steps, restarts = integer("steps", steps, 1), integer("restarts", restarts, 1)
    targets, names = integer("targets", targets, 1), [*LOSSES, "dlr"]
    index = names.index(one_of("loss", loss, names))
    kind = _SparseApgd if norm == L1.name else _Apgd
    method = kind(steps, restarts, targets if loss == "dlr" else 1, index, as_convex_norm(norm))
    total = restarts * method.targets * (steps + 1) - 1
    return Attack.of(method, total, distance_setting("epsilon", epsilon, norm), norm)


class _Point(NamedTuple):
    image: Image
    gradient: Image
    loss: Scalar


class _State(NamedTuple):
    """`rises` counts since the last checkpoint, at which the best loss was `record`."""

    image: Image
    previous: Image
    loss: Scalar
    best: _Point
    step_size: Scalar
    checkpoint: Count
    period: Count
    rises: Count
    record: Scalar
    halved: Flag


@struct.dataclass
class _Apgd:
    steps: Count
    restarts: int
    targets: int
    loss: int
    norm: ConvexNorm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        x = starts.random_start(key, problem, self.norm, problem.epsilon)
        period, lowest = self._share(22), jnp.float32(-jnp.inf)
        return _State(
            image=x,
            previous=x,
            loss=-lowest,
            best=_Point(x, jnp.zeros_like(x), lowest),
            step_size=2 * problem.epsilon,
            checkpoint=period,
            period=period,
            rises=jnp.int32(0),
            record=lowest,
            halved=jnp.bool_(True),
        )

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        goal = problem.goal
        run, count = jnp.divmod(problem.count, self.steps + 1)
        rivals = jnp.minimum(self.targets, 1 if goal.targeted else len(problem.logits) - 1)
        rival = jnp.argsort(-goal.split(problem.logits)[1])[run % rivals]
        # The loss is a traced index, so that APGD-CE and APGD-T share one program.
        losses: list[Loss] = [*LOSSES.values(), partial(dlr, rival=rival)]
        function = partial(jax.lax.switch, self.loss, losses, goal)
        probe = problem.probe(function, state.image)
        here = _Point(state.image, probe.gradient, function(probe.logits))
        state = self._move(problem, state, here, count)
        over, runs = count == self.steps, self.restarts * rivals
        state = optax.tree.where(over, self.init(key, problem), state)
        return state, probe, over & (run + 1 >= runs)

    def _move(self, problem: Problem, state: _State, here: _Point, count: Count) -> _State:
        state, here = self._review(state, here, count)
        x = here.image
        ahead = x + self.norm.stride(here.gradient, x, problem.image, state.step_size)
        ahead = self.norm.project(ahead, problem.image, problem.epsilon)
        image = jnp.where(count == 0, ahead, x + 0.75 * (ahead - x) + 0.25 * (x - state.previous))
        return state._replace(image=image, previous=x)

    def _review(self, state: _State, here: _Point, count: Count) -> tuple[_State, _Point]:
        """Record a point and, at a checkpoint, judge the progress. Returns where to go on from."""
        best = optax.tree.where(here.loss > state.best.loss, here, state.best)
        rises = state.rises + (here.loss > state.loss)
        state = state._replace(loss=here.loss, best=best, rises=rises)
        stalled = (4 * rises <= 3 * state.period) | (~state.halved & (best.loss <= state.record))
        period = jnp.maximum(state.period - self._share(3), self._share(6))
        reviewed = state._replace(
            step_size=jnp.where(stalled, state.step_size / 2, state.step_size),
            checkpoint=count + period,
            period=period,
            rises=jnp.int32(0),
            record=best.loss,
            halved=stalled,
        )
        due = count == state.checkpoint
        return optax.tree.where(due, reviewed, state), optax.tree.where(due & stalled, best, here)

    def _share(self, percent: int) -> jax.Array:
        return jnp.maximum(self.steps * percent // 100, 1).astype(jnp.int32)


@struct.dataclass
class _SparseApgd(_Apgd):
    """l1-APGD. Its state's `record` is how many values the best point changed at a checkpoint."""

    def init(self, key: Key, problem: Problem) -> _State:
        state = super().init(key, problem)
        return state._replace(step_size=problem.epsilon, record=jnp.float32(jnp.inf))

    def _move(self, problem: Problem, state: _State, here: _Point, count: Count) -> _State:
        origin, epsilon = problem.image, problem.epsilon
        best = optax.tree.where(here.loss > state.best.loss, here, state.best)
        changed = L0.length(best.image - origin)
        sparser = changed < SPARSER * state.record
        slower = jnp.maximum(state.step_size / L1_SLOWING, L1_LEAST_STEP * epsilon)
        reviewed = state._replace(step_size=jnp.where(sparser, epsilon, slower), record=changed)
        due = count % self._share(L1_PERIOD) == 0
        state = optax.tree.where(due, reviewed, state)
        x, gradient, _ = optax.tree.where(due & sparser, best, here)
        return state._replace(image=x + L1.stride(gradient, x, origin, state.step_size), best=best)
