"""The bounded search behind `evaluate`: short runs towards single classes, spent by evidence."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.methods.multitargeted import constants as c
from jaxtilt.attacks.methods.multitargeted import l1
from jaxtilt.attacks.methods.multitargeted.evidence import Evidence, entry, leads
from jaxtilt.attacks.methods.multitargeted.runs import POLISHING, RANDOM, Run, next_run
from jaxtilt.attacks.protocol import MOST_EFFORT, Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.directions import inset
from jaxtilt.attacks.steps.margins import TINY, soft_margin
from jaxtilt.attacks.steps.windows import picture, window
from jaxtilt.checks import integer
from jaxtilt.core import noise
from jaxtilt.core.shapes import Flag, Image, Key
from jaxtilt.norms import ConvexNorm, as_convex_norm
from jaxtilt.norms.l1 import L1
from jaxtilt.norms.linf import LINF

GOLDEN_RATIO = 1.618034


def multitargeted(epsilon: Distance, norm: str = "linf", *, effort: int = 1) -> Attack:
    """Look for a success within ε, spending steps only where one is still plausible.

    A short run against all classes is followed by one towards each of the nearest. Further runs go
    to the class with the highest ``lead + doubt / √runs``, until that is below zero for all. The
    doubt grows with the disagreement between runs, so a smooth model is soon done with.

    Each run is projected ascent with momentum and falling steps. While it is hot, the derivatives
    of the model's ReLUs are smoothed, so that units which are just switched off pull too. In L1
    the stride adapts to how far the model is linear.

    It builds on Gowal et al., "An Alternative Surrogate Loss for PGD-based Adversarial Testing"
    (2019), and Liu et al., "Practical Evaluation of Adversarial Robustness via Adaptive Auto
    Attack" (2022).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: "linf", "l2" or "l1".
        effort: about how many times the default cost to spend.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = multitargeted(0.08)
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> outcome.success.tolist()
    [True]
    """
    effort = integer("effort", effort, 1, MOST_EFFORT)
    search = _Search(effort, as_convex_norm(norm))
    return Attack.of(
        search, effort * c.MOST_STEPS, distance_setting("epsilon", epsilon, norm), norm
    )


class _State(NamedTuple):
    image: Image
    momentum: Image
    best: Image
    evidence: Evidence
    run: Run
    scales: l1.Scales


@struct.dataclass
class _Search:
    effort: int
    norm: ConvexNorm = struct.field(pytree_node=False)

    @property
    def opening_steps(self) -> int:
        return c.L1_OPENING_STEPS if self.norm is L1 else c.OPENING_STEPS

    def init(self, key: Key, problem: Problem) -> _State:
        numbers = 0, 0, self.opening_steps, 1, -jnp.inf, -jnp.inf
        run = Run(problem.goal.classes.astype(jnp.int32), *map(jnp.float32, numbers))
        still, evidence = jnp.zeros_like(problem.image), Evidence.none(len(problem.logits))
        return _State(
            inset(problem.image), still, problem.image, evidence, run, l1.Scales.unknown()
        )

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        """Take note of the last point, and go on with its run or start the next."""
        probe = self._probe(problem, state)
        surplus, run = problem.surplus(probe.logits), state.run
        here = leads(problem, probe.logits, surplus)
        best = jnp.where(surplus > state.evidence.leads.max(), state.image, state.best)
        evidence = state.evidence._replace(leads=jnp.fmax(state.evidence.leads, here))
        run = run._replace(result=jnp.fmax(run.result, entry(here, run.target)))

        scales = state.scales
        if self.norm is L1:
            point = {"image": state.image, "gradient": probe.gradient, "momentum": state.momentum}
            image, momentum, scales = l1.climb(key, problem, run, scales, **point)
        else:
            image, momentum = self._climb(problem, state, probe.gradient)
        run = run._replace(step=run.step + 1)

        point_key, redraw_key, square_key = (noise.derived_key(key, 0, use) for use in range(3))
        anywhere = self._scatter(point_key, problem)
        redrawing = (run.number > 0) & (run.number % 2 == 0) & (run.temperature > c.COLDEST_REDRAW)
        share = jnp.where(redrawing, c.REDRAWN * run.temperature, 0)
        redrawn = problem.image if self.norm is L1 else anywhere
        image = jnp.where(noise.uniform(redraw_key, image.shape) < share, redrawn, image)
        going_on = _State(image, momentum, best, evidence, run, scales)

        evidence = evidence.after_run(run.target, jnp.abs(run.result - run.record))
        target, hopeful = evidence.next_target(problem, self.effort)
        following, kind = next_run(evidence, target, c.L1_STRETCH if self.norm is L1 else 1)
        start = jnp.where(kind == POLISHING, best, self._repainted(square_key, problem, best))
        start = jnp.where(kind == RANDOM, anywhere, start)
        starting = _State(start, jnp.zeros_like(momentum), best, evidence, following, scales)

        over = run.step >= run.length
        done = over & ~hopeful & (not problem.goal.maximize)
        state = optax.tree.where(over, starting, going_on)
        # A failure comes back as the point that came closest.
        last = done | (problem.count + 1 >= problem.steps)
        return state._replace(image=jnp.where(last, best, state.image)), probe, done

    def _climb(self, problem: Problem, state: _State, gradient: Image) -> tuple[Image, Image]:
        """The next point of the run, and its momentum."""
        pull, run = self._pull(gradient, state.image, problem.mask), state.run
        momentum = c.MOMENTUM * state.momentum + (1 - c.MOMENTUM) * pull
        stride = c.STRIDE * (run.temperature**2 + c.LAST_STRIDE * run.hottest)
        return state.image + problem.epsilon * stride * momentum, momentum

    def _pull(self, gradient: Image, image: Image, region: regions.Region) -> Image:
        """In L∞ the sign alone would move a value that hardly matters as far as any other."""
        steepest = self.norm.steepest(gradient, image)
        if self.norm is not LINF:
            return steepest
        roots = jnp.sqrt(jnp.abs(gradient))
        return steepest * (1 + roots / (regions.mean(region, roots) + TINY)) / 2

    def _scatter(self, key: Key, problem: Problem) -> Image:
        """A random point in a cube whose corners lie on the ball's sphere.

        In L1 it is Gaussian noise, which the driver's projection makes sparse.
        """
        origin = problem.image
        if self.norm is L1:
            return origin + noise.normal(key, origin.shape)
        corner = self.norm.length(regions.within(problem.mask, jnp.ones_like(origin)))
        offset = (2 * noise.uniform(key, origin.shape) - 1) / jnp.maximum(corner, 1)
        return origin + problem.epsilon * offset

    def _repainted(self, key: Key, problem: Problem, best: Image) -> Image:
        """`best`, with a random square made as bright or as dark as ε allows."""
        draws, (smallest, largest) = noise.uniform(key, (4,)), c.REPAINTED_AREAS
        shape = picture(best).shape
        square = window(draws[:2], shape, smallest + (largest - smallest) * draws[2], problem.mask)
        inside = jnp.broadcast_to(square.mask(), shape).reshape(best.shape)
        inside = regions.within(problem.mask, inside)
        height = problem.epsilon / self.norm.length(inside.astype(jnp.float32))
        return jnp.where(inside, problem.image + jnp.where(draws[3] < 0.5, -height, height), best)

    def _probe(self, problem: Problem, state: _State) -> Probe:
        """The gradient of the target's lead, smoothed as much as the temperature says."""
        goal, run = problem.goal, state.run
        each = jnp.arange(len(problem.logits))
        among = (run.target == goal.classes) | (each == goal.classes) | (each == run.target)
        blend = c.BLEND * run.temperature**2 + c.LEAST_BLEND
        softness = blend * jnp.abs(goal.surplus(problem.logits))

        # Multiples of the golden ratio spread evenly, however few there are.
        low, high = c.WIDTH_POWERS
        power = jnp.where(run.number > 0, low + (high - low) * (run.number * GOLDEN_RATIO % 1), 0)
        width = jnp.where(problem.count < self.opening_steps, c.OPENING_WIDTH, c.WIDTH * 2**power)
        if self.norm is L1:
            width *= state.scales.widening(problem)
        function = partial(soft_margin, problem, among, softness)
        return problem.probe(function, state.image, width * run.temperature**2)
