"""The default attack for transfer: as much random warping as the surrogate can follow.

The constants were chosen on training images of MNIST and CIFAR-10, and on eight photographs.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxtilt.attacks.protocol import Attack, Distance, Probe, Problem, distance_setting
from jaxtilt.attacks.steps.regions import within
from jaxtilt.attacks.steps.surrogates import extent, probe_through
from jaxtilt.attacks.steps.warps import random_sources, warped
from jaxtilt.checks import integer
from jaxtilt.core.noise import derived_key, signs
from jaxtilt.core.shapes import Count, Flag, Image, Key, Logits, Scalar
from jaxtilt.norms import ConvexNorm, as_convex_norm, normalize

# The first steps are trials on the clean image: as it is, shifted by one pixel, and mirrored.
PLAIN, SHIFTED, MIRRORED, TRIALS = range(4)
# A gradient follows a shift if its cosine exceeds that of a random one by this many deviations.
SIGNIFICANCE = 3
# A model whose gradient keeps this cosine when the image is shifted is linear.
LINEAR = 1 - 1e-4
# A warp's strength is this many times the gradient's change under a shift, and at least the next.
STRENGTH_PER_CHANGE, WEAKEST = 1.4, 0.2
# Copies are mirrored if that changes the logits by less than this share of their range.
MIRROR_TOLERANCE = 0.4
# The softmax's temperature, as a share of the clean logits' range, with no warps and the strongest.
COLD, WARM = 0.04, 0.1
# The width of a ReLU's smoothed derivative, as a share of its layer's mean output.
WIDTH = 1.0
# A step's length, as a share of ε.
STEP = 0.5


def adaptive_warp(epsilon: Distance, norm: str = "linf", *, steps: int = 20) -> Attack:
    """Ascent along the sum of all gradients so far, each from a warped and noisy copy.

    Random transforms keep a perturbation from fitting one network's quirks, but only mislead a
    surrogate that cannot see through them. So for each image, two trials find out how much this one
    can. A convolutional network's gradient moves with the image, and it gets shifts, stretches and
    bends of about a tenth of the side. A dense network's stays in place, and it gets slight ones. A
    linear model gets none, and with two classes the result is its exact worst case in L∞. Half of
    the copies are mirrored if that leaves the logits much as they were.

    Every ReLU's derivative is smoothed, so that it matters less which units happen to be on, and
    the loss does not depend on the scale of the logits. Like `mi_fgsm`, it takes all its steps.

    It builds on `mi_fgsm` and `di_fgsm`, and on Wang et al., "Rethinking the Backward Propagation
    for Adversarial Transferability" (2023).

    Args:
        epsilon: the ball's radius, in pixel units; or one for each image.
        norm: any but "l0".
        steps: each takes one gradient. More of them usually transfer better, but not from a
            surrogate with a backdoor.
    """
    method = _AdaptiveWarp(as_convex_norm(norm))
    epsilon = distance_setting("epsilon", epsilon, norm)
    return replace(Attack.of(method, integer("steps", steps, 1), epsilon, norm), keeps_last=True)


class _Tolerance(NamedTuple):
    """What the trials found: the strength of the warps, and whether to mirror."""

    strength: Scalar
    mirrors: Flag


class _State(NamedTuple):
    """`total` sums the gradients so far, each at unit length."""

    image: Image
    total: Image
    tolerance: _Tolerance


@struct.dataclass
class _AdaptiveWarp:
    norm: ConvexNorm = struct.field(pytree_node=False)

    def init(self, key: Key, problem: Problem) -> _State:
        untried = _Tolerance(strength=jnp.float32(0), mirrors=jnp.bool_(False))
        return _State(problem.image, jnp.zeros_like(problem.image), untried)

    def step(self, key: Key, problem: Problem, state: _State) -> tuple[_State, Probe, bool]:
        noise = jnp.sqrt(jnp.mean((state.image - problem.image) ** 2))
        noisy = jnp.clip(state.image + noise * signs(key, state.image.shape), 0, 1)
        probe = probe_through(
            # The trials need the whole gradient.
            replace(problem, mask=None),
            partial(_copy, key, state.tolerance, problem.count),
            partial(_loss, problem, state.tolerance.strength),
            jnp.where(problem.count < TRIALS, problem.image, noisy),
            jnp.float32(WIDTH),
        )
        tolerance, tolerated = _after_trial(problem, state, probe)
        total = state.total + tolerated * normalize(probe.gradient)
        direction = within(problem.mask, total)
        size = problem.epsilon * jnp.maximum(STEP, 1 / problem.steps)
        image = state.image + self.norm.stride(direction, state.image, problem.image, size)
        return _State(image, total, tolerance), probe, False


def _loss(problem: Problem, strength: Scalar, logits: Logits) -> Scalar:
    """It has the gradient of the goal's objective, at a temperature that follows the warps.

    The trials weigh the classes as the clean image does, so that their gradients compare.
    """
    scores = jnp.where(problem.count < TRIALS, problem.logits, jax.lax.stop_gradient(logits))
    temperature = (COLD + (WARM - COLD) * strength) * extent(problem.logits)
    weights = jax.grad(problem.goal.objective)(scores / temperature)
    return jnp.sum(weights * logits)


def _copy(key: Key, tolerance: _Tolerance, count: Count, image: Image) -> Image:
    """What the surrogate is shown at step `count`. A flat input has nothing to warp."""
    if image.ndim < 2:
        return image
    strength = jnp.where(count < TRIALS, 0, tolerance.strength)
    rows, columns = (
        random_sources(derived_key(key, axis, 0), strength, image.shape[axis]) for axis in range(2)
    )
    columns = jnp.where(count == SHIFTED, jnp.roll(columns, 1), columns)
    mirrored = (count == MIRRORED) | (tolerance.mirrors & (count % 2 == 0))
    return warped(rows, jnp.where(mirrored, columns[::-1], columns), image)


def _after_trial(problem: Problem, state: _State, probe: Probe) -> tuple[_Tolerance, Flag | bool]:
    """The tolerance after this step, and whether the surrogate tolerated this step's copy."""
    if problem.image.ndim < 2:
        return state.tolerance, True
    shifted, mirrored = problem.count == SHIFTED, problem.count == MIRRORED
    strength, mirrors = state.tolerance
    strength = jnp.where(shifted, _strength(state.total, normalize(probe.gradient)), strength)
    change = jnp.ptp(jnp.nan_to_num(probe.logits - problem.logits))
    mirrors |= mirrored & (strength > 0) & (change < MIRROR_TOLERANCE * extent(problem.logits))
    refused = (shifted & (strength == 0)) | (mirrored & ~mirrors)
    return _Tolerance(strength, mirrors), ~refused


def _strength(plain: Image, shifted: Image) -> Scalar:
    """From the unit gradients of the clean image and, moved back, of its shifted copy."""
    follows = jnp.sum(plain * shifted)
    stays = jnp.sum(plain * jnp.roll(shifted, 1, axis=1))
    tolerated = (follows > SIGNIFICANCE / plain.size**0.5) & (stays < LINEAR)
    return jnp.where(tolerated, jnp.clip(STRENGTH_PER_CHANGE * (1 - stays), WEAKEST, 1), 0)
