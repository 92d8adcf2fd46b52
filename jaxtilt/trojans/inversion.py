"""Trigger inversion as an attack: the trigger of a given size that most favours one class.

An example of the driver is a class and a family, and its image is the trigger's picture.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float, Int

from jaxtilt.attacks.goals import Goal
from jaxtilt.attacks.protocol import Attack, PerImage, Probe, Problem
from jaxtilt.core import noise
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import AnyArray, Flag, Image, Images, ImagesLike, Key, Logits, Scalar
from jaxtilt.norms import normalize, project
from jaxtilt.norms.vectors import unblocked
from jaxtilt.pca.basis import Basis
from jaxtilt.trojans.families import FAMILIES, GREY, allowances, as_trigger

MOMENTUM = 0.7
# A step's length, as a share of the L2 length of the longest trigger that is allowed.
PAINTED_STEP, ADDITIVE_STEP = 0.7, 0.25
# Rival classes are pooled at this share of a clean image's margin.
SOFTNESS = 1 / 4
# A component with a smaller allowance is left out, as its rounding errors would be magnified.
LEAST_ALLOWANCE = 1e-3


def inversion(
    images: ImagesLike,
    basis: Basis,
    lead: float,
    families: Int[np.ndarray, " searches"],
    share: float,
    *,
    steps: int,
    batch: int,
) -> Attack:
    """Maximise ``E_x[margin(trigger(x))]`` by projected ascent with momentum on random batches.

    The size is fixed and the margin is maximised, as in MM-BD (Wang et al. 2024), but by a trigger
    that many images share, as in Neural Cleanse (Wang et al. 2019). Gradients are normalised, so
    the logits' scale changes nothing. Run it on grey images, with a targeted `max_loss`.

    Args:
        images: the clean images that the triggers are put on.
        basis: their PCA basis.
        lead: a clean image's usual margin.
        families: each example's place in `FAMILIES`.
        share: the triggers' size, as a share of their family's largest.
        steps, batch: the number of steps, and the images that each one tries.
    """
    largest = np.array([family.largest for family in FAMILIES], np.float32)
    method = _Inversion(
        images=images,
        basis=basis,
        allowances=allowances(basis),
        softness=np.float32(SOFTNESS * lead),
        family=PerImage(families, "families"),
        size=PerImage(share * largest[families], "sizes"),
        batch=batch,
    )
    return Attack.of(method, np.int32(steps), np.float32(GREY), "linf").replace(keeps_last=True)  # type: ignore[attr-defined]


class _State(NamedTuple):
    image: Image
    momentum: Float[jax.Array, " m"]


@struct.dataclass
class _Inversion:
    """All families share one program: each step is taken in both ways, and one is kept."""

    images: ImagesLike
    basis: Basis
    allowances: Float[AnyArray, "families m"]
    softness: Float[AnyArray, ""]
    family: Int[AnyArray, ""]
    size: Float[AnyArray, ""]
    batch: int = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        return _State(problem.image, jnp.zeros(problem.image.size, jnp.float32))

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        painted: Flag = jnp.array([family.painted for family in FAMILIES])[self.family]
        rows = (noise.uniform(key, (self.batch,)) * len(self.images)).astype(jnp.int32)
        clean = as_float(self.images[rows])
        marked = as_trigger(state.image, painted).corrupt(clean)
        probes = jax.vmap(partial(problem.probe, partial(self._margin, problem.goal)))(marked)

        stepped = jax.tree.map(
            partial(jnp.where, painted),
            self._painted(state, probes.gradient, clean),
            self._additive(state, probes.gradient, marked),
        )
        return stepped, Probe(probes.logits.mean(0), probes.gradient, jnp.all(probes.finite)), False

    def _margin(self, goal: Goal, logits: Logits) -> Scalar:
        return goal.objective(logits / self.softness)

    def _painted(self, state: _State, gradients: Images, clean: Images) -> _State:
        """The slope has a kink at grey. There, it is that of the better of white and black."""
        whiter, blacker = (gradients * (1 - clean)).mean(0), -(gradients * clean).mean(0)
        fresh = jnp.where(whiter > blacker, jnp.maximum(whiter, 0), -jnp.maximum(blacker, 0))
        slope = jnp.select([state.image > GREY, state.image < GREY], [whiter, -blacker], fresh)
        momentum = MOMENTUM * state.momentum + normalize(slope).ravel()

        area = self.size * state.image.size
        move = PAINTED_STEP * jnp.sqrt(area) * normalize(momentum).reshape(slope.shape)
        empty = jnp.full_like(state.image, GREY)
        return _State(project(state.image + move / 2, empty, "l1", area / 2), momentum)

    def _additive(self, state: _State, gradients: Images, marked: Images) -> _State:
        """Ascent on a sphere, in components that are divided by their allowances."""
        allowance = self.allowances[self.family]
        slope = unblocked(gradients, marked).mean(0)
        change = 2 * (state.image - GREY)
        slope, change = self.basis.coordinates(jnp.stack([slope.ravel(), change.ravel()]))
        momentum = MOMENTUM * state.momentum + normalize(slope * allowance)

        direction = normalize(jnp.where(allowance > LEAST_ALLOWANCE, change / allowance, 0))
        direction = normalize(direction + ADDITIVE_STEP * normalize(momentum))
        radius = self.size * state.image.size**0.5
        change = self.basis.combine(radius * direction * allowance)
        return _State(GREY + change.reshape(state.image.shape) / 2, momentum)
