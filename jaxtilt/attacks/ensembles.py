"""Several surrogates as one classifier, in which each counts alike whatever its scale."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxtilt.attacks.steps.surrogates import extent
from jaxtilt.classifiers.adapters import Classifier, Randomized
from jaxtilt.classifiers.snapshots import Snapshot
from jaxtilt.core.noise import derived_key
from jaxtilt.core.shapes import BatchLogits, Images, Key
from jaxtilt.norms import normalize

# Each member's logits are brought to this range, which is usual for a trained network.
RANGE = 20.0


def ensemble(members: Sequence[Snapshot]) -> Classifier:
    """The mean of the members' logits, each at one range, with the sum of their unit gradients.

    Averaging the raw logits, as Dong et al. (2018) do, hands the attack to the member with the
    largest ones, such as a distilled model, or with the steepest, such as a tilted one.
    """
    if len(members) == 1:
        return members[0]
    if any(member.random for member in members):
        return Randomized(Partial(_fused, list(members)))
    return Partial(_fused, list(members), None)


def _fused(members: list[Snapshot], key: Key | None, images: Images) -> BatchLogits:
    keys = [None if key is None else derived_key(key, place, 0) for place in range(len(members))]
    logits = [
        _rescaled(member(_with_unit_gradient(images), own))
        for member, own in zip(members, keys, strict=True)
    ]
    return jnp.mean(jnp.stack(logits), axis=0)


def _rescaled(logits: BatchLogits) -> BatchLogits:
    fixed = jax.lax.stop_gradient(logits)
    scale = jax.vmap(extent)(fixed)[:, None]
    return RANGE * (logits - fixed.max(-1, keepdims=True)) / scale


@jax.custom_vjp
def _with_unit_gradient(images: Images) -> Images:
    return images


def _unit_gradients(_: None, gradients: Images) -> tuple[Images]:
    """A member whose gradient is not finite is left out, so that it does not blind the others."""
    return (jax.vmap(normalize)(jnp.where(jnp.isfinite(gradients), gradients, 0)),)


_with_unit_gradient.defvjp(lambda images: (images, None), _unit_gradients)
