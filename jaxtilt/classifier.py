"""A classifier is a pure function from a batch of float images to logits.

The library looks at a classifier anew on every call, in a `Snapshot`, so its weights may live
anywhere and change at any time. New weights of the same shapes compile nothing.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial

from jaxtilt import jaxprs
from jaxtilt.images import as_float
from jaxtilt.modules import evaluated, is_module
from jaxtilt.programs import Program, program

Classifier = Callable[..., jax.Array]


@struct.dataclass
class Randomized:
    """A classifier that takes a key before its images. Made by `randomized`."""

    function: Classifier

    def __call__(self, key: jax.Array, images: jax.Array) -> jax.Array:
        return self.function(key, images)


@struct.dataclass
class Snapshot:
    """A classifier as it was when `snapshot` traced it. It is what compiled code is given.

    Attributes:
        program: from a key, if `random`, and a batch of images to `logits`.
        random: whether the classifier is `randomized`.
    """

    program: Program
    random: bool = struct.field(pytree_node=False)

    def __call__(self, images: jax.Array, key: jax.Array | None = None) -> jax.Array:
        key = key if self.random else None
        if len(images) == self.shape[0]:
            return self.program(key, images)
        keys = None if key is None else jax.random.split(key, len(images))
        return jax.vmap(self.program)(keys, images[:, None])[:, 0]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the batch which was traced. If that was one image, any number will do."""
        return self.program.trace.jaxpr.in_avals[-1].shape

    @property
    def key_like(self) -> jax.ShapeDtypeStruct:
        """The type of key that a random classifier was traced with."""
        key = self.program.trace.jaxpr.in_avals[-2]
        return jax.ShapeDtypeStruct(key.shape, key.dtype)

    def inputs(self, images: jax.Array, key: jax.Array | None = None) -> dict[jaxprs.Var, Any]:
        """The values of the trace's input variables, from which `jaxprs.run` goes on."""
        values = [*self.program.values, *([key] if self.random else []), images]
        return dict(zip(self.program.trace.jaxpr.jaxpr.invars, values, strict=True))

    @property
    def classes(self) -> int:
        """How many columns the logits have."""
        return self.program.trace.jaxpr.out_avals[0].shape[1]

    @property
    def resolution(self) -> float:
        """The machine epsilon of the coarsest floats that the model computes with."""
        equations = jaxprs.walk(self.program.trace.jaxpr)
        dtypes = {getattr(var.aval, "dtype", bool) for step, _ in equations for var in step.outvars}
        floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
        return max(float(jnp.finfo(dtype).eps) for dtype in (jnp.float32, *floats))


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
        model: a Linen module, an NNX module (left untouched), or a function of images.
        variables: Linen variables or bare parameters, or an NNX state to use in place of the
            module's own.
        **options: keywords for the model's call. A mode flag with a usual name, such as
            ``train`` or ``deterministic``, is set for evaluation by default.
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
    return _Function(model)


def randomized(function: Classifier) -> Randomized:
    """Mark ``function(key, images) -> logits`` as random. Attacks then supply fresh keys."""
    return Randomized(as_classifier(function))


def is_random(classifier: Classifier) -> bool:
    """Whether the classifier needs a key."""
    if isinstance(classifier, Snapshot):
        return classifier.random
    return isinstance(classifier, Randomized)


def snapshot(
    classifier: Classifier,
    image_shape: tuple[int, ...],
    key: jax.Array | jax.ShapeDtypeStruct | None = None,
    *,
    count: int = 1,
    derivatives: bool = True,
    exact: bool = True,
) -> Snapshot:
    """Trace any classifier, with the weights that it has now. A snapshot comes back as it is.

    Args:
        classifier: whatever `as_classifier` takes.
        image_shape: that of one image.
        key: one like those that a randomised classifier will be given.
        count: the size of the batch.
        derivatives: whether the result will be differentiated.
        exact: multiply in full float32. An accelerator's default keeps 8 to 11 bits, which is
            enough to change a tilted model's predictions.
    """
    if isinstance(classifier, Snapshot):
        return classifier
    adapted, random = as_classifier(classifier), is_random(classifier)
    with jax.default_matmul_precision("highest") if exact else contextlib.nullcontext():
        traced = program(
            Partial(_keyed_logits, adapted),
            key if random else None,
            jax.ShapeDtypeStruct((count, *image_shape), jnp.float32),
            owner=classifier,
            derivatives=derivatives,
        )
    return Snapshot(traced, random)


def logits(classifier: Classifier, images: jax.Array, key: jax.Array | None = None) -> jax.Array:
    """One call of any classifier, as float32 of shape ``(N, classes)``.

    A binary model's single logit z becomes ``(0, z)``. Only a randomised model uses `key`.
    """
    return as_logits(_call(classifier, images, key), len(images))


def as_logits(output: Any, count: int) -> jax.Array:
    """What a model returned for `count` images, in the form that `logits` describes."""
    if not isinstance(output, jax.Array | np.ndarray):
        raise TypeError(f"a classifier must return an array of logits, not {type(output).__name__}")
    if count == 1 and output.ndim < 2:
        # A model that ends in squeeze() loses its batch axis when it is given one image.
        output = output.reshape(1, -1)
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
    """How many columns `logits` gives. The model is only traced."""
    one = jax.ShapeDtypeStruct((1, *image_shape), jnp.float32)
    adapted = as_classifier(classifier)
    return jax.eval_shape(lambda images: logits(adapted, images, key), one).shape[1]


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


def are_finite(scores: Any) -> Any:
    """For each row of logits, whether it names a class. Minus infinity only masks one."""
    return (scores < np.inf).all(-1) & (scores > -np.inf).any(-1)


def check_finite(finite: np.ndarray, rows: np.ndarray | None = None) -> None:
    """Refuse a classifier unless `are_finite` held for all of these rows of the images."""
    if not finite.all():
        first = np.argmin(finite) if rows is None else rows[np.argmin(finite)]
        raise ValueError(
            f"the classifier returns NaN or infinite logits, first for image {first}; look for "
            "NaN in its weights, an overflow in 16 bits, or a logarithm or root of zero"
        )


def _keyed_logits(classifier: Classifier, key: jax.Array | None, images: jax.Array) -> jax.Array:
    return logits(classifier, images, key)


def _call(classifier: Classifier, images: jax.Array, key: Any) -> Any:
    if is_random(classifier) and key is None:
        raise TypeError("a randomised classifier needs a key")
    if isinstance(classifier, Snapshot):
        return classifier(images, key)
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
