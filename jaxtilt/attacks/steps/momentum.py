"""Ascent with momentum along the gradients of transformed copies, for transfer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps.surrogates import probe_through
from jaxtilt.checks import integer, number
from jaxtilt.core.shapes import Count, Image, Key, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm, normalize

# A random, differentiable change of one image. It is a pytree, such as a ``Partial``.
Transform = Callable[[Key, Image], Image]


def with_momentum(
    transform: Transform,
    epsilon: Distance,
    norm: str,
    *,
    steps: int,
    copies: int,
    step_size: Distance | None,
    decay: float,
) -> Attack:
    """The attack that takes `steps` steps, each from the gradients of `copies` transformed copies.

    To the driver each copy is a step, so memory does not grow with their number.
    """
    steps, copies = integer("steps", steps, 1), integer("copies", copies, 1)
    method = _Momentum(
        transform=transform,
        step_size=None if step_size is None else distance_setting("step_size", step_size),
        steps=steps,
        copies=copies,
        decay=number("decay", decay, 0, 1),
        norm=as_convex_norm(norm),
    )
    attack = Attack.of(method, steps * copies, distance_setting("epsilon", epsilon, norm), norm)
    return replace(attack, keeps_last=True)


class _State(NamedTuple):
    """`total` sums the gradients of this step's copies so far."""

    image: Image
    momentum: Image
    total: Image


@struct.dataclass
class _Momentum:
    transform: Transform
    step_size: Scalar | None
    steps: Count
    copies: Count
    decay: Scalar
    norm: ConvexNorm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        zeros = jnp.zeros_like(problem.image)
        return _State(problem.image, momentum=zeros, total=zeros)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        transform = partial(self.transform, key)
        probe = probe_through(problem, transform, problem.goal.objective, state.image)
        total = state.total + probe.gradient
        momentum = self.decay * state.momentum + _unit_sum(total)
        size = self.step_size
        if size is None:
            size = problem.epsilon * jnp.maximum(0.25, 1 / self.steps)
        image = state.image + self.norm.stride(momentum, state.image, problem.image, size)
        complete = (problem.count + 1) % self.copies == 0
        stepped = _State(
            image=jnp.where(complete, image, state.image),
            momentum=jnp.where(complete, momentum, state.momentum),
            total=jnp.where(complete, 0, total),
        )
        return stepped, probe, False


def _unit_sum(gradient: Image) -> Image:
    """``g / ‖g‖₁``, however tiny or huge g is. Zero stays zero."""
    unit = normalize(gradient)
    return unit / jnp.maximum(jnp.abs(unit).sum(), 1)
