"""What the multi-targeted search does differently in L1, where no one stride suits all models.

A deep network is linear only over short steps, and a nearly linear one needs long steps to choose
among values of almost equal slope. So the stride grows while successive gradients agree. A model
that thresholds its pixels answers only to long steps and wide ReLUs, however they agree.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxtilt.attacks.methods.multitargeted import constants as c
from jaxtilt.attacks.methods.multitargeted.runs import Run
from jaxtilt.attacks.protocol import Problem
from jaxtilt.attacks.steps import sparse_ascent
from jaxtilt.attacks.steps.sparsity import sparsity_of
from jaxtilt.core import noise
from jaxtilt.core.shapes import Image, Key, Scalar
from jaxtilt.norms import normalize
from jaxtilt.norms.vectors import usable


class Scales(NamedTuple):
    """The `sparsity` of the model's first gradient, and the `stride` that the model bears."""

    sparsity: Scalar
    stride: Scalar

    @staticmethod
    def unknown() -> "Scales":
        """Before the first step."""
        return Scales(jnp.float32(0), jnp.float32(c.L1_FIRST_STRIDE))

    def widening(self, problem: Problem) -> Scalar:
        """The factor on the ReLUs' widths. The first gradient is the true one."""
        return jnp.where(problem.count > 0, c.L1_WIDENING_IF_SPARSE**self.sparsity, 0)


def climb(
    key: Key,
    problem: Problem,
    run: Run,
    scales: Scales,
    *,
    image: Image,
    gradient: Image,
    momentum: Image,
) -> tuple[Image, Image, Scales]:
    """The run's next point, its new momentum, and the new scales."""
    origin, temperature, first = problem.image, run.temperature, problem.count == 0
    sparsity = jnp.where(first, sparsity_of(gradient, problem.mask), scales.sparsity)
    # The first point is just off the clean image, which gives no value a way back.
    gradient = usable(gradient, jnp.where(first, 0, image - origin), origin)
    agreement = sparse_ascent.agreement(gradient, momentum)
    change = jnp.where(run.step > 0, c.L1_ADAPTING * temperature * (agreement - c.L1_AGREEMENT), 0)
    borne = jnp.clip(scales.stride * jnp.exp(change), *c.L1_STRIDE_RANGE)

    stride = borne ** (1 - sparsity) * c.L1_STRIDE_IF_SPARSE**sparsity
    stride *= agreement * (temperature**2 + c.LAST_STRIDE * run.hottest)
    momentum = c.L1_MOMENTUM * momentum + (1 - c.L1_MOMENTUM) * normalize(gradient)
    jitter = temperature * (c.JITTER + c.MORE_JITTER_IF_SPARSE * sparsity)
    shaken = momentum * (1 + jitter * (2 * noise.uniform(key, origin.shape) - 1))
    ahead = sparse_ascent.ahead(image, origin, shaken, stride, problem.epsilon)
    return ahead, momentum, Scales(sparsity, borne)
