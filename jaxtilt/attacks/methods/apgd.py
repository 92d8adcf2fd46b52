"""Auto-PGD: projected ascent with momentum, and a step size that halves when progress stalls."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.protocol import Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps.losses import LOSSES, Loss, dlr
from jaxtilt.checks import integer, one_of
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm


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

    Croce and Hein, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
    Parameter-free Attacks" (2020).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: "linf" or "l2".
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
    method = _Apgd(steps, restarts, targets if loss == "dlr" else 1, index, as_convex_norm(norm))
    total = restarts * method.targets * (steps + 1) - 1
    return Attack.of(method, total, distance_setting("epsilon", epsilon, norm), norm)


class _Point(NamedTuple):
    image: Image
    direction: Image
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
        x = problem.image + problem.epsilon * self.norm.in_ball(key, problem.image.shape)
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
        direction = self.norm.steepest(probe.gradient, state.image)
        here = _Point(state.image, direction, function(probe.logits))
        state, here = self._review(state, here, count)

        x = here.image
        ahead = x + state.step_size * here.direction
        ahead = self.norm.project(ahead, problem.image, problem.epsilon)
        image = jnp.where(count == 0, ahead, x + 0.75 * (ahead - x) + 0.25 * (x - state.previous))
        state = state._replace(image=image, previous=x)
        over, runs = count == self.steps, self.restarts * rivals
        state = optax.tree.where(over, self.init(key, problem), state)
        return state, probe, over & (run + 1 >= runs)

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
