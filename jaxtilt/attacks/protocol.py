"""The protocol between an attack and the driver, and what the driver returns.

An attack is two pure functions for *one* example::

    init(key, problem) -> state
    step(key, problem, state) -> (state, probe, done)

`state` is a ``NamedTuple`` whose field ``image`` is the next point to try. A step evaluates the
model there through `problem`, and returns that probe with a state that holds the next point. The
driver keeps every point inside [0, 1] and the ε ball, remembers the best one, and ends the attack.
A step calls the model once, and `init` never, which is how the driver counts queries.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from jaxtilt.attacks.goals import Goal
from jaxtilt.checks import number, traced
from jaxtilt.classifiers.access import Access
from jaxtilt.core.shapes import (
    AnyArray,
    Count,
    Flag,
    Image,
    Logits,
    PyTree,
    Scalar,
)
from jaxtilt.norms import as_norm
from jaxtilt.norms.linf import LINF

# The `steps` of an attack that counts its own rounds, and says when it is done.
UNCAPPED = 2**28
MOST_EFFORT = 1000
NO_GRADIENT: AnyArray = np.zeros(0, np.float32)

# An attack's own NamedTuple, with the field `image`.
State = Any
# A length in pixel units, or one for each image.
Distance: TypeAlias = float | Float[jax.Array | np.ndarray, "*batch"]


@struct.dataclass
class PerImage:
    """A setting with one value for each image. The driver gives an example its own."""

    values: Float[AnyArray, " batch"]
    name: str = struct.field(pytree_node=False)


def distance_setting(name: str, value: AnyArray, norm: str | None = None) -> Any:
    """A length in pixel units, as float32 or as `PerImage`. With `norm`, it is a radius."""
    if np.ndim(value) == 0:
        checked = largest = number(name, value, 0)
    elif np.ndim(value) > 1 and np.size(value) != len(value):
        raise ValueError(f"{name} must be a number, or one for each image, not {np.shape(value)}")
    elif traced(value):
        return PerImage(jnp.ravel(jnp.asarray(value, jnp.float32)), name)
    else:
        values = np.ravel(value)
        number(name, values.min(initial=0), 0)
        largest = number(name, values.max(initial=0), 0)
        checked = PerImage(values.astype(np.float32), name)
    if norm == LINF.name and not traced(largest) and largest > 1:
        raise ValueError(
            f"{name} is for pixels in [0, 1]: write {largest:g} grey levels as {largest:g}/255"
        )
    return checked


@struct.dataclass
class Attack:
    """An attack method. Its settings are pytree leaves, so changing one compiles nothing.

    Attributes:
        init: ``init(key, problem) -> state``, for one example; a ``jax.tree_util.Partial`` that
            carries settings.
        step: ``step(key, problem, state) -> (state, probe, done)``, likewise. ``state.image`` is
            the next point to try.
        steps: the most steps that one example may take.
        epsilon: the radius of a bounded attack, which ends at its first success. None for a
            minimum-norm attack, which goes on until it says that it is done. Like any setting,
            it may be `PerImage`.
        norm: the norm of `epsilon` and of the reported distances.
        enough: a minimum-norm attack also ends at a success that is no further than this.
        eight_bit: whether every point goes to the 8-bit grid before the model sees it.
        keeps_last: whether the result is the last point, whatever the model made of the others.
    """

    init: Callable[..., State]
    step: Callable[..., tuple[State, "Probe", Flag | bool]]
    steps: Any
    epsilon: Any = None
    norm: str = struct.field(pytree_node=False, default="l2")
    enough: Any = 0.0
    eight_bit: bool = struct.field(pytree_node=False, default=False)
    keeps_last: bool = struct.field(pytree_node=False, default=False)

    @staticmethod
    def of(method: PyTree, steps: Any, epsilon: Any = None, norm: str = "l2") -> "Attack":
        """The attack whose `init` and `step` are the methods of `method`, a pytree of settings."""
        kind = type(method)
        as_norm(norm)
        return Attack(Partial(kind.init, method), Partial(kind.step, method), steps, epsilon, norm)


class Probe(NamedTuple):
    """The model at one point.

    Attributes:
        logits: its outputs.
        gradient: one or several, stacked, with entries that are not finite set to zero. It is
            empty if none was taken.
        finite: whether all entries were finite.
    """

    logits: Logits
    gradient: Float[jax.Array, "*gradients"] = NO_GRADIENT
    finite: Flag | bool = True


@dataclass(frozen=True)
class Problem:
    """One example, as an attack sees it.

    Attributes:
        model: one image to its logits, shape ``(classes,)``.
        image: the clean image.
        logits: the model's logits for the clean image.
        goal: the goal, with its margin raised by enough to outlast rounding errors.
        count: the number of steps taken so far.
        steps: the attack's `steps`.
        epsilon: the attack's `epsilon`.
        judged: the judge's logits at the state's image, a row per draw; None if the model is
            its own judge and is not random.
        access: what can be had of the model. `probe` needs its gradients.
        smoothed: `model`, given the width by which to smooth its ReLUs' derivatives.
        mask: the values that may change, or None for all. The driver resets the others, and their
            gradient is zero.
        start: in `init`, the caller's first point for this example, if there is one.
        ask: `model` without derivatives, which sends nothing outside JAX for an idle example.
        direct: `smoothed` for a transformed copy of a point. It is neither masked nor rounded, and
            the width, unless it is None, is for every ReLU.
    """

    model: Callable[[Image], Logits]
    image: Image
    logits: Logits
    goal: Goal
    count: Count
    steps: Count
    epsilon: Any
    judged: Float[jax.Array, "draws classes"] | None = None
    access: Access = Access.GRADIENTS
    smoothed: Callable[[Image, Scalar], Logits] | None = None
    mask: Bool[jax.Array, "*image"] | None = None
    start: Image | None = None
    ask: Callable[[Image], Logits] | None = None
    direct: Callable[[Image, Scalar | None], Logits] | None = None

    def surplus(self, logits: Logits) -> Scalar:
        """The goal's surplus at the state's image, whose `logits` these are, as the judge sees it.

        That is the judge's worst draw, in the model's units. An attack that steers by success
        reads this, so that it does not settle on the boundary of a mere stand-in.
        """
        if self.judged is None:
            return self.goal.surplus(logits)
        # The two highest logits differ by the margin itself, which is no measure of scale.
        scale = _lead_over_third(logits) / _lead_over_third(self.judged).mean()
        scale = jnp.where(jnp.isfinite(scale) & (scale > 0) & (len(logits) > 2), scale, 1)
        return scale * jax.vmap(self.goal.surplus)(self.judged).min()

    def check_scores(self) -> None:
        """For an attack that steers by scores. On labels it would overstate robustness."""
        if self.access < Access.SCORES:
            raise TypeError(
                "this attack needs scores, but the classifier gives only labels; use evaluate() "
                "or from_labels()"
            )

    def query(self, image: Image) -> Probe:
        """The logits at `image`, without a gradient."""
        return Probe((self.ask or self.model)(image))

    def probe(
        self, function: Callable[[Logits], jax.Array], image: Image, width: Scalar | None = None
    ) -> Probe:
        """The logits at `image` and the gradient of ``function(logits)``.

        A function that returns a vector gets one gradient per entry, from one forward pass. With
        `width`, each ReLU's derivative is a smooth step, over that share of its usual input.
        """
        if self.access < Access.GRADIENTS:
            raise TypeError(
                "this attack needs gradients, but the classifier runs outside JAX; give external() "
                "a vjp, or use evaluate(), which picks attacks that need only scores or labels"
            )

        def evaluate(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            if width is None or self.smoothed is None:
                logits = self.model(x)
            else:
                logits = self.smoothed(x, width)
            return function(logits), logits

        derivative = jax.jacrev if jax.eval_shape(function, self.logits).ndim else jax.grad
        gradient, logits = derivative(evaluate, has_aux=True)(image)
        if self.mask is not None:
            gradient = jnp.where(jnp.broadcast_to(self.mask, gradient.shape), gradient, 0)
        finite = jnp.isfinite(gradient)
        return Probe(logits, jnp.where(finite, gradient, 0), finite.all())


def _lead_over_third(logits: Logits) -> jax.Array:
    return jnp.ptp(jax.lax.top_k(logits, min(3, logits.shape[-1]))[0], axis=-1)
