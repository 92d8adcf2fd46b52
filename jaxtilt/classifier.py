"""A classifier is a pure function from a batch of float images to logits.

The adapters here return pytrees whose leaves are the weights, so a jitted function that takes one
as an argument compiles once for all weights. ``jax.tree_util.Partial(fn, weights)`` does the same
for a function of your own; a closure is compiled anew, with its weights as constants.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial

from jaxtilt.closures import Closure
from jaxtilt.images import as_float
from jaxtilt.modules import evaluated, is_module

Classifier = Callable[..., jax.Array]


@struct.dataclass
class Randomized:
    """A classifier that takes a key before its images. Made by `randomized`."""

    function: Classifier

    def __call__(self, key: jax.Array, images: jax.Array) -> jax.Array:
        return self.function(key, images)


def as_classifier(model: Any, variables: Any = None, **options: Any) -> Classifier:
    """A Flax Linen or NNX model in evaluation mode as a classifier, or any callable as a pytree.

    Args:
        model: a Linen module, an NNX module (left untouched), or a function of images.
        variables: Linen variables or bare parameters, or an NNX state to use in place of the
            module's own.
        **options: keywords for the model's call. ``train=False``, ``training=False`` and
            ``deterministic=True`` are passed by default to a model that takes them.
    """
    if is_module(model):
        return evaluated(model, variables, options)
    if not callable(model):
        raise TypeError(f"a classifier must be callable, not {type(model).__name__}")
    if variables is not None or options:
        raise TypeError("variables and options are for Flax modules; use Partial(fn, weights)")
    leaves = jax.tree.leaves(model)
    if all(isinstance(leaf, jax.Array | np.ndarray | np.number | int | float) for leaf in leaves):
        return model
    return Closure.of(model)


def randomized(function: Classifier) -> Randomized:
    """Mark ``function(key, images) -> logits`` as random. Attacks then supply fresh keys."""
    return Randomized(as_classifier(function))


def logits(classifier: Classifier, images: jax.Array, key: jax.Array | None = None) -> jax.Array:
    """One call of any classifier, as float32 of shape ``(N, classes)``.

    A binary model's single logit z becomes ``(0, z)``. Only a randomised model uses `key`.
    """
    return as_logits(_call(classifier, images, key), len(images))


def as_logits(output: Any, count: int) -> jax.Array:
    """What a model returned for `count` images, in the form that `logits` describes."""
    if not isinstance(output, jax.Array | np.ndarray):
        raise TypeError(f"a classifier must return an array of logits, not {type(output).__name__}")
    if output.ndim not in (1, 2) or len(output) != count:
        raise ValueError(
            f"a classifier must return logits of shape (N, classes) or (N,), "
            f"but gave {output.shape} for N={count}"
        )
    if not jnp.issubdtype(output.dtype, jnp.floating):
        raise TypeError(f"a classifier must return float logits, not {output.dtype}")
    output = jnp.asarray(output, jnp.float32).reshape(count, -1)
    return jnp.pad(output, [(0, 0), (1, 0)]) if output.shape[1] == 1 else output


def class_count(
    classifier: Classifier, image_shape: tuple[int, ...], key: jax.Array | None = None
) -> int:
    """How many columns `logits` gives. The model is only traced, and jit keeps that trace."""
    one = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    return _logits.eval_shape(as_classifier(classifier), one, key).shape[1]


def scaled(classifier: Classifier, factor: Any) -> Classifier:
    """The classifier with its logits multiplied by `factor`, one over the temperature."""
    result = Partial(_scaled, as_classifier(classifier), factor)
    return Randomized(result) if isinstance(classifier, Randomized) else result


def preprocessed(classifier: Classifier, transform: Callable[..., jax.Array]) -> Classifier:
    """The classifier with ``transform(images)`` put before it."""
    result = Partial(_preprocessed, as_classifier(classifier), as_classifier(transform))
    return Randomized(result) if isinstance(classifier, Randomized) else result


PROBABILITIES = "the classifier returns probabilities; remove its softmax or sigmoid to get logits"


def are_probabilities(scores: Any) -> Any:
    """Whether rows of scores vary, and yet are all non-negative with a sum of one."""
    sum_to_one = abs(scores.sum(-1) - 1).max() < 1e-2
    return (scores.min() >= 0) & sum_to_one & (scores != scores[:1]).any()


def _call(classifier: Classifier, images: jax.Array, key: Any) -> Any:
    if isinstance(classifier, Randomized) and key is None:
        raise TypeError("a randomised classifier needs a key")
    try:
        return classifier(key, images) if isinstance(classifier, Randomized) else classifier(images)
    except Exception as error:
        note = f"The classifier was given images of shape {images.shape[1:]}."
        if not hasattr(error, "__notes__") or note not in error.__notes__:
            error.add_note(note)
        raise


def _scaled(classifier: Classifier, factor: jax.Array, *arguments: jax.Array) -> jax.Array:
    return classifier(*arguments) * factor


def _preprocessed(classifier: Classifier, transform: Classifier, *arguments: Any) -> jax.Array:
    return classifier(*arguments[:-1], transform(as_float(arguments[-1])))


_logits = jax.jit(logits)
