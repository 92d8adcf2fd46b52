"""Fixed steps of steepest ascent within an ε ball: FGSM, BIM and PGD."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxtilt.attacks.protocol import Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps import starts
from jaxtilt.attacks.steps.losses import LOSSES
from jaxtilt.checks import integer, number, one_of, static_integer, traced
from jaxtilt.core.shapes import Count, Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm
from jaxtilt.norms.l1 import L1


def fgsm(epsilon: Distance, norm: str = "linf", *, loss: str = "log_odds") -> Attack:
    """The fast gradient sign method: one step, ``clip(x + ε sign ∇L(x))``.

    In L2 the step follows the normalised gradient, and in L1 the steepest values go to 0 or 1. For
    the fast adversarial training of Wong et al. (2020), which starts at a random point, use
    ``pgd(ε, steps=1, step_size=1.25 * ε)``.

    Goodfellow, Shlens and Szegedy, "Explaining and Harnessing Adversarial Examples" (2015).
    """
    return bim(epsilon, norm, steps=1, loss=loss)


def bim(
    epsilon: Distance,
    norm: str = "linf",
    *,
    steps: int = 10,
    step_size: Distance | None = None,
    loss: str = "log_odds",
) -> Attack:
    """The basic iterative method: `pgd` from the clean image.

    Kurakin, Goodfellow and Bengio, "Adversarial Examples in the Physical World" (2017).
    """
    return pgd(epsilon, norm, steps=steps, step_size=step_size, random_start=False, loss=loss)


def pgd(
    epsilon: Distance,
    norm: str = "linf",
    *,
    steps: int = 40,
    step_size: Distance | None = None,
    restarts: int = 1,
    random_start: bool | float = True,
    loss: str = "log_odds",
) -> Attack:
    """Projected gradient descent: ``x ← Π(x + α sign ∇L(x))`` from a random point of the ε ball.

    In L2 the step follows the gradient, normalised over the pixels that are free to move. In L1
    it moves the steepest values alone, fewer as the perturbation gets sparser, and a random start
    is sparse too.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks" (2018).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: "linf", "l2" or "l1".
        steps: the steps of one run.
        step_size: α; by default ε/4, or 2.5 ε/steps if that is more, but in L1 at most ε.
        restarts: the number of runs. An image gets the next only if the last one failed or, with
            `max_loss`, keeps the highest loss of them all.
        random_start: whether to start at a uniform point of the ball; or the share of ε within
            which to start.
        loss: "log_odds", which points the same way as the cross-entropy but cannot saturate;
            "cross_entropy", which can; or "margin", the difference of logits.

    >>> import jax
    >>> from jaxtilt import attack, untargeted
    >>> brightness = lambda x: 10 * (x.mean((1, 2, 3)) - 0.5)
    >>> images = np.full((1, 4, 4, 1), 0.45)
    >>> attack(jax.random.key(0), pgd(0.1), brightness, images, untargeted([0])).success.tolist()
    [True]
    """
    epsilon, steps = distance_setting("epsilon", epsilon, norm), integer("steps", steps, 1)
    restarts = static_integer("restarts", restarts, 1)
    if isinstance(random_start, bool | np.bool_):
        random_start = float(random_start)
    spread = number("random_start", random_start, 0, 1)
    centred = not traced(spread) and spread == 0
    if centred and restarts > 1:
        raise ValueError("restarts need a random start, or they would all be the same run")
    method = _Pgd(
        step_size=number("step_size", -1)
        if step_size is None
        else distance_setting("step_size", step_size),
        steps=steps,
        spread=None if centred else spread,
        norm=as_convex_norm(norm),
        loss=one_of("loss", loss, LOSSES),
        restarting=restarts > 1,
    )
    # The driver looks at the last run's last point; the other runs spend a step on theirs.
    return Attack.of(method, restarts * (steps + 1) - 1, epsilon, norm)


class _State(NamedTuple):
    image: Image


@struct.dataclass
class _Pgd:
    """A negative `step_size` follows ε. It is not None, so that either shares one program."""

    step_size: Scalar
    steps: Count
    spread: Scalar | None
    norm: ConvexNorm = struct.field(pytree_node=False)
    loss: str = struct.field(pytree_node=False)
    restarting: bool = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        if self.spread is None:
            return _State(problem.image)
        return _State(starts.random_start(key, problem, self.norm, self.spread * problem.epsilon))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        probe = problem.probe(partial(LOSSES[self.loss], problem.goal), state.image)
        usual = problem.epsilon * jnp.maximum(0.25, 2.5 / self.steps)
        if self.norm is L1:
            # The projection of a longer step would no longer favour the steepest values.
            usual = jnp.minimum(usual, problem.epsilon)
        size = jnp.where(self.step_size < 0, usual, self.step_size)
        image = state.image + self.norm.stride(probe.gradient, state.image, problem.image, size)
        if self.restarting:
            over = problem.count % (self.steps + 1) == self.steps
            image = jnp.where(over, self.init(key, problem).image, image)
        return _State(image), probe, False
