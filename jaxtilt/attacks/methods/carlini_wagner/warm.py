"""Carlini and Wagner's three attacks, with their searches folded into one warm-started run."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxtilt.attacks.methods.carlini_wagner import tanh_adam
from jaxtilt.attacks.methods.carlini_wagner.tanh_adam import Descent
from jaxtilt.attacks.protocol import Attack, Probe, Problem
from jaxtilt.attacks.steps import regions
from jaxtilt.attacks.steps.directions import cosine, trusted
from jaxtilt.checks import integer, one_of
from jaxtilt.core.shapes import Count, Flag, Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, Norm, as_norm, normalize
from jaxtilt.norms.l0 import L0
from jaxtilt.norms.l2 import L2
from jaxtilt.norms.linf import LINF
from jaxtilt.norms.vectors import ranks, unblocked

# The most steps before the first success.
APPROACH = 400
# In L0, `steps` is this many times what one freeze may take to make up for.
FREEZES = 10


def carlini_wagner(norm: str = "l2", *, steps: int = 100, per_pixel: bool = False) -> Attack:
    """Minimise ``D(δ) + c max(f(x + δ), -κ)`` with Adam, over tanh variables.

    f is the difference of logits that the goal has to close, and κ the goal's `margin`. The
    published code starts afresh for each c, and takes tens of thousands of steps;
    `carlini_wagner_literal` does the same. Here one run serves the whole search, and c and the
    learning rate are measured in units of the image's own distance and gradient, so that nothing
    needs tuning for a model.

    - L2: D is ``‖δ‖²``. c rises after each step that fails, and falls after each that succeeds.
    - L∞: D is ``Σ max(|δ_i| - τ, 0)``. At a small c it amounts to the bound ``|δ_i| ≤ τ``, which is
      imposed directly. τ falls after each step that succeeds, and rises after each that fails.
    - L0: D is ``‖δ‖²``. After each success, the fifth of the changed values that matter least is
      restored and frozen. Where that cannot be made up for, it tries half as many. This form
      is weak on adversarially trained models.

    Carlini and Wagner, "Towards Evaluating the Robustness of Neural Networks" (2017).

    Args:
        norm: "l2", "linf" or "l0".
        steps: in L2 and L∞, the steps after the first success. In L0 a tenth of them may go to
            making up for each freeze.
        per_pixel: in L0, keep or freeze a pixel's channels together, as the paper does. The
            outcome's distance still counts values; `jaxtilt.norms.changed_pixels` counts pixels.

    >>> import jax, jaxtilt as jt
    >>> model, image = lambda x: x @ jnp.array([3.0, 4.0]) - 4, jnp.array([[0.5, 0.5]])
    >>> method = carlini_wagner()
    >>> outcome = jt.attack(jax.random.key(0), method, model, image, jt.untargeted([0]))
    >>> round(float(outcome.distance[0]), 2)
    0.1
    """
    steps = integer("steps", steps, 1)
    if published_norm(norm, per_pixel) is L0:
        method = _L0((steps + FREEZES - 1) // FREEZES, bool(per_pixel))
        return Attack.of(method, FREEZES * steps + APPROACH, norm=norm)
    return Attack.of((_L2 if as_norm(norm) is L2 else _Linf)(steps), steps + APPROACH, norm=norm)


def published_norm(name: str, per_pixel: bool) -> Norm:
    """One of the paper's three norms. `per_pixel` is refused where it would do nothing."""
    norm = as_norm(one_of("norm", name, (L0.name, L2.name, LINF.name)))
    if per_pixel and norm is not L0:
        raise ValueError(f"per_pixel is for the l0 norm, not {name}")
    return norm


def by_unit(values: jax.Array, per_pixel: bool) -> jax.Array:
    """Magnitudes for the units that L0 counts: single values, or pixels with all their channels."""
    whole = per_pixel and values.ndim > 2
    return jnp.abs(values).sum(-1, keepdims=True) if whole else jnp.abs(values)


class _View(NamedTuple):
    """The model around one point. `ahead` estimates how far away the goal still is."""

    probe: Probe
    gradient: Image
    met: Flag
    slope: Scalar
    ahead: Scalar

    def descent(self, delta: Image, reach: Scalar, c: Scalar) -> jax.Array:
        """The gradient of the L2 objective, scaled so that c = 1 is in balance at `reach`."""
        pull = jnp.where(self.met | (self.slope == 0), 0, c * self.gradient / self.slope)
        return jnp.where(reach > 0, delta / reach, 0) - pull


def _view(problem: Problem, image: Image, norm: ConvexNorm, free: jax.Array | bool = True) -> _View:
    probe = problem.probe(problem.goal.surplus, image)
    surplus, gradient = problem.surplus(probe.logits), jnp.where(free, probe.gradient, 0)
    slope = jnp.sum(gradient * norm.steepest(unblocked(gradient, problem.image), problem.image))
    ahead = jnp.where((slope > 0) & (surplus < 0), trusted(-surplus / slope, problem, norm), 0)
    return _View(probe, gradient, surplus > 0, slope, ahead)


class _State(NamedTuple):
    """`searched` is c in L2 and τ in L∞. `age` counts the steps since the first success."""

    image: Image
    descent: Descent
    searched: jax.Array
    age: Count


def _anneal(state: _State, view: _View, steps: Count) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The new age, the share of the learning rate that is left, and whether the run is over."""
    age = state.age + (view.met | (state.age > 0))
    left = cosine(1, 0.02, age / steps)
    return age, left, (age >= steps) | ((age == 0) & (view.slope == 0))


@struct.dataclass
class _L2:
    steps: Count

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image, tanh_adam.begin(problem.image), jnp.float32(2), jnp.int32(0))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        view, delta = _view(problem, state.image, L2), state.image - problem.image
        age, left, done = _anneal(state, view, self.steps)
        c = jnp.clip(state.searched * jnp.where(view.met, 1 / 1.1, 1.1), 1, 100)
        reach = L2.length(delta) + jnp.where(age > 0, 0, view.ahead)
        size = 1.5 * left * reach / regions.size(problem.mask, delta) ** 0.5
        descent = tanh_adam.stride(state.descent, view.descent(delta, reach, c), size)
        return _State(tanh_adam.pixels(descent.w, problem.image), descent, c, age), view.probe, done


@struct.dataclass
class _Linf:
    steps: Count

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image, tanh_adam.begin(problem.image), jnp.float32(0), jnp.int32(0))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, Flag]:
        x, view = problem.image, _view(problem, state.image, LINF)
        age, left, done = _anneal(state, view, self.steps)
        tau = jnp.select(
            [view.met, age > 0],
            [LINF.length(state.image - x) * (1 - left / 10), state.searched * (1 + left / 10)],
            state.searched + jnp.maximum(view.ahead, state.searched / 50),
        ).clip(max=1)
        w, moments = tanh_adam.stride(state.descent, -normalize(view.gradient), 1.5 * left * tau)
        w = jnp.clip(w, tanh_adam.variables(x - tau), tanh_adam.variables(x + tau))
        return _State(tanh_adam.pixels(w, x), Descent(w, moments), tau, age), view.probe, done


class _Success(NamedTuple):
    """The latest success: its variables, its units by importance, and how many it changed."""

    w: Image
    ranks: jax.Array
    changed: Count


class _Sparse(NamedTuple):
    """The attempt in hand freezes `cut` units of `latest`, passing over its `spared` weakest."""

    image: Image
    descent: Descent
    c: Scalar
    free: jax.Array
    latest: _Success
    cut: Count
    spared: Count
    waited: Count


@struct.dataclass
class _L0:
    patience: Count
    per_pixel: bool = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _Sparse:
        x, zero = problem.image, jnp.int32(0)
        descent, units = tanh_adam.begin(x), by_unit(x, self.per_pixel).shape
        latest = _Success(descent.w, jnp.zeros(units, jnp.int32), zero)
        free = regions.within(problem.mask, jnp.ones(x.shape, bool))
        return _Sparse(x, descent, jnp.float32(2), free, latest, jnp.int32(x.size), zero, zero)

    def step(self, key: Key, problem: Problem, state: _Sparse) -> tuple[_Sparse, Probe, Flag]:
        x, delta = problem.image, state.image - problem.image
        view = _view(problem, state.image, L2, state.free)
        # The mean keeps a value that has done its work, and sits on a plateau, from looking idle.
        weight = jnp.abs(normalize(view.gradient))
        weight += weight.sum() / state.free.sum() + 1e-6
        importance = by_unit(delta * weight, self.per_pixel)
        success = _Success(state.descent.w, ranks(importance), jnp.sum(importance > 0))
        latest = optax.tree.where(view.met, success, state.latest)
        found = latest.changed > 0

        stuck = found & ~view.met & (state.waited + 1 >= self.patience)
        afresh = view.met | stuck
        cut = jnp.minimum(jnp.where(stuck, state.cut // 2, state.cut), latest.changed // 5)
        cut = jnp.where(found, jnp.maximum(cut, 1), state.cut)
        spared = jnp.where(view.met, 0, state.spared + (stuck & (state.cut == 1)))
        from_end = latest.changed - 1 - latest.ranks
        kept = (from_end >= 0) & ((from_end < spared) | (from_end >= spared + cut))
        free = jnp.where(afresh, kept, state.free)

        c = jnp.where(afresh, 2.5, jnp.minimum(1.3 * state.c, 100))
        reach = L2.length(delta) + jnp.where(found, 0, view.ahead)
        size = jnp.minimum(1.5 * reach / jnp.sqrt(state.free.sum()), 0.5)
        w, moments = tanh_adam.stride(state.descent, view.descent(delta, reach, c), size)
        w = jnp.where(free, jnp.where(afresh, latest.w, w), tanh_adam.variables(x))

        waited = jnp.where(afresh, 0, state.waited + 1)
        exhausted = (latest.changed == 1) | (spared >= jnp.minimum(latest.changed, 3))
        image = jnp.where(free, tanh_adam.pixels(w, x), x)
        state = _Sparse(image, Descent(w, moments), c, free, latest, cut, spared, waited)
        return state, view.probe, jnp.where(found, exhausted, view.slope == 0)
