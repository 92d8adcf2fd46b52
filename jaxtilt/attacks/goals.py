"""What an attack is after. A goal reads logits, and knows nothing of images or models."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Bool, Float, Int

from jaxtilt.checks import integer, number
from jaxtilt.core.images import Array
from jaxtilt.core.labels import as_labels, check_classes
from jaxtilt.core.shapes import (
    AnyArray,
    Count,
    Key,
    LabelsLike,
)
from jaxtilt.cpu.once import jit_once


@struct.dataclass
class Goal:
    """Made by `untargeted`, `targeted` or `max_loss`.

    Every array has one entry per image, so a goal is sliced and vmapped along with the images.
    The methods take logits of shape ``(..., classes)``.
    """

    classes: Int[jax.Array, "*batch"]
    margin: Float[jax.Array, "*batch"]
    confidence: Float[jax.Array, "*batch"] | None = None
    distribution: Float[jax.Array, "*batch classes"] | None = None
    targeted: bool = struct.field(pytree_node=False, default=False)
    maximize: bool = struct.field(pytree_node=False, default=False)

    def split(self, logits: Float[jax.Array, "... classes"]) -> tuple[jax.Array, jax.Array]:
        """The logit of the goal's class, and all logits with that one at minus infinity."""
        own = _one_hot(self.classes, logits)
        return jnp.where(own, logits, 0).sum(-1), jnp.where(own, -jnp.inf, logits)

    def surplus(self, logits: Float[jax.Array, "... classes"]) -> jax.Array:
        """By how many logit units the goal is exceeded; negative while it is not met."""
        own, others = self.split(logits)
        lead = own - others.max(-1) if self.targeted else others.max(-1) - own
        if self.confidence is not None:
            winner = self.classes if self.targeted else others.argmax(-1)
            needed = jax.scipy.special.logit(self.confidence)
            lead = jnp.minimum(lead, _log_odds(logits, winner) - needed)
        return lead - self.margin

    def met(self, logits: Float[jax.Array, "... classes"]) -> jax.Array:
        """Whether the goal is met: the one rule for a success.

        The prediction is the ``argmax``, so a tie goes to the first class. NaN predicts nothing.
        """
        hit = logits.argmax(-1) == self.classes
        short = self.surplus(logits) < 0
        return (hit == self.targeted) & ~short & ~jnp.isnan(logits).any(-1)

    def loss(self, logits: Float[jax.Array, "... classes"]) -> jax.Array:
        """The cross-entropy against the goal's class, or against its distribution."""
        if self.distribution is not None:
            return -(self.distribution * jax.nn.log_softmax(logits)).sum(-1)
        return jax.nn.softplus(-_log_odds(logits, self.classes))

    def objective(self, logits: Float[jax.Array, "... classes"]) -> jax.Array:
        """What gradient ascent climbs: the log-odds of the target, or against the label.

        Its gradient points the same way as the cross-entropy's, but never underflows.
        """
        if self.distribution is not None:
            return self.loss(logits)
        odds = _log_odds(logits, self.classes)
        return odds if self.targeted else -odds

    def valid(self, classes: int) -> Bool[jax.Array, "..."]:
        """Whether each of the goal's classes exists in a model with that many."""
        return (self.classes >= 0) & (self.classes < classes)


def untargeted(labels: LabelsLike, confidence: float | None = None, margin: float = 0.0) -> Goal:
    """Any class but the label, by `margin` logit units and with at least this `confidence`.

    >>> untargeted([0, 1]).met(jnp.array([[2.0, 1.0], [2.0, 1.0]])).tolist()
    [False, True]
    """
    return _goal(as_labels(labels), confidence, margin)


def targeted(classes: Array, confidence: float | None = None, margin: float = 0.0) -> Goal:
    """The given class for each image, by `margin` and with at least this `confidence`."""
    return _goal(as_labels(classes, "classes"), confidence, margin).replace(targeted=True)


def max_loss(labels: LabelsLike, *, targeted: bool = False) -> Goal:
    """The highest cross-entropy over all of an attack's steps; success does not end the attack.

    `labels` are classes, or rows of class probabilities, which makes it a KL divergence. With
    `targeted` they are targets, and the attack goes as far into each one's class as it can.
    """
    if targeted:
        return _goal(as_labels(labels, "targets"), None, 0).replace(maximize=True, targeted=True)
    if np.ndim(labels) == 2 and np.shape(labels)[1] > 1:
        soft = jnp.asarray(labels, jnp.float32)
        return _goal(soft.argmax(-1), None, 0).replace(distribution=soft, maximize=True)
    return _goal(as_labels(labels), None, 0).replace(maximize=True)


def other_classes(key: Key, predictions: Array, classes: int) -> jax.Array:
    """A target for each image, drawn uniformly among the classes that are not its prediction."""
    predictions, classes = as_labels(predictions, "predictions"), integer("classes", classes, 2)
    check_classes(predictions, classes, "predictions")
    return _other_classes(key, predictions, classes)


def _goal(classes: Int[AnyArray, " batch"], confidence: float | None, margin: float) -> Any:
    ones = np.ones(classes.shape, np.float32)
    if confidence is not None:
        confidence = number("confidence", confidence, 0, 1, strict=True) * ones
    return Goal(classes, number("margin", margin, 0) * ones, confidence)


@jit_once
def _other_classes(key: Key, predictions: jax.Array, classes: Count) -> jax.Array:
    return (predictions + jax.random.randint(key, predictions.shape, 1, classes)) % classes


def _one_hot(classes: jax.Array, logits: Float[jax.Array, "... classes"]) -> jax.Array:
    return jax.nn.one_hot(classes, logits.shape[-1], dtype=bool)


def _log_odds(logits: Float[jax.Array, "... classes"], classes: jax.Array) -> jax.Array:
    own = _one_hot(classes, logits)
    rest = jax.nn.logsumexp(jnp.where(own, -jnp.inf, logits), axis=-1)
    return jnp.where(own, logits, 0).sum(-1) - rest
