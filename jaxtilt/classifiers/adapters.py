"""A classifier is a pure function from a batch of float images to logits.

The library looks at a classifier anew on every call, in a `Snapshot`, so its weights may live
anywhere and change at any time. New weights of the same shapes compile nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial
from jaxtyping import Float

from jaxtilt.classifiers.foreign import Foreign, is_foreign
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.modules import is_module
from jaxtilt.classifiers.outputs import log_probabilities
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import (
    AnyArray,
    Key,
)

Classifier = Callable[..., jax.Array]


@struct.dataclass
class Randomized:
    """A classifier that takes a key before its images. Made by `randomized`."""

    function: Classifier

    def __call__(self, key: Key, images: jax.Array) -> jax.Array:
        return self.function(key, images)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class _Function:
    """Any callable as a pytree without leaves. No two are equal, so ``jit`` confuses none."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def as_classifier(model: Any, variables: Any = None, **options: Any) -> Classifier:
    """A Flax Linen or NNX model in evaluation mode as a classifier, or any callable as a pytree.

    Args:
        model: a `Model`, a Linen module, a function of images, or an NNX, PyTorch or Keras model,
            which is left untouched.
        variables: Linen variables or bare parameters, or an NNX state to use in place of the
            module's own.
        **options: keywords for the model's call. A mode flag with a usual name, such as
            ``train`` or ``deterministic``, is set for evaluation by default.
    """
    if isinstance(model, Model):
        variables = model.variables if variables is None else variables
        return as_classifier(model.module, variables, **dict(model.options) | options)
    if is_module(model):
        classifier = Model(model, variables, options=tuple(options.items()))
        if not isinstance(classifier.variables, Mapping):
            raise TypeError("a Linen module needs its variables: as_classifier(model, variables)")
        return classifier
    if not callable(model):
        raise TypeError(f"a classifier must be callable, not {type(model).__name__}")
    if variables is not None or options:
        raise TypeError("variables and options are for Flax modules; use Partial(fn, weights)")
    if is_foreign(model):
        return Foreign(model)
    leaves = jax.tree.leaves(model)
    if all(isinstance(leaf, jax.Array | np.ndarray | np.number | int | float) for leaf in leaves):
        return model
    return _Function(model)


def as_model(classifier: Classifier, image_shape: Sequence[int]) -> Model | None:
    """The `Model` behind a classifier of such images, or None if it is only a function."""
    if not isinstance(classifier, Model):
        classifier = as_classifier(classifier)
    if isinstance(classifier, Foreign):
        return classifier.imported(image_shape)
    if isinstance(classifier, Model):
        return replace(classifier, image_shape=classifier.image_shape or image_shape)
    return None


def randomized(function: Classifier) -> Randomized:
    """Mark ``function(key, images) -> logits`` as random. Attacks then supply fresh keys."""
    return Randomized(as_classifier(function))


def scaled(classifier: Classifier, factor: Float[AnyArray, ""]) -> Classifier:
    """The classifier with its logits multiplied by `factor`, one over the temperature."""
    result = Partial(_scaled, as_classifier(classifier), factor)
    return Randomized(result) if isinstance(classifier, Randomized) else result


def preprocessed(classifier: Classifier, transform: Callable[..., jax.Array]) -> Classifier:
    """The classifier with ``transform(images)`` put before it."""
    result = Partial(_preprocessed, as_classifier(classifier), as_classifier(transform))
    return Randomized(result) if isinstance(classifier, Randomized) else result


def from_probabilities(classifier: Classifier) -> Classifier:
    """A classifier that gives probabilities, as one that gives their logarithms."""
    result = Partial(_logarithms, as_classifier(classifier))
    return Randomized(result) if isinstance(classifier, Randomized) else result


def _logarithms(classifier: Classifier, *arguments: jax.Array) -> jax.Array:
    return log_probabilities(jnp.reshape(classifier(*arguments), (len(arguments[-1]), -1)))


def _scaled(classifier: Classifier, factor: jax.Array, *arguments: jax.Array) -> jax.Array:
    return classifier(*arguments) * factor


def _preprocessed(
    classifier: Classifier, transform: Classifier, *arguments: jax.Array
) -> jax.Array:
    return classifier(*arguments[:-1], transform(as_float(arguments[-1])))
