"""What a classifier may return."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxtilt.core.shapes import AnyArray, BatchLogits

# Added to a probability before its logarithm, so that 0 has one.
LEAST_PROBABILITY = 1e-30


def as_logits(output: object, count: int) -> BatchLogits:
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
        raise TypeError(
            f"a classifier must return float logits, not {output.dtype}; for labels, use "
            'external(fn, output="labels", classes=...)'
        )
    output = jnp.asarray(output, jnp.float32).reshape(count, -1)
    return jnp.pad(output, [(0, 0), (1, 0)]) if output.shape[1] == 1 else output


class ProbabilitiesError(ValueError):
    """A classifier gave probabilities where logits were needed."""


def log_probabilities(outputs: jax.Array) -> BatchLogits:
    """Logits for a row of probabilities for each image, or for that of class 1 alone."""
    if outputs.size == len(outputs):
        outputs = jnp.stack([1 - outputs.ravel(), outputs.ravel()], 1)
    return jnp.log(outputs + LEAST_PROBABILITY)


PROBABILITIES = (
    "the classifier returns probabilities; remove its softmax or sigmoid to get logits, or tell "
    'external() output="probabilities"'
)


def are_probabilities(scores: Float[AnyArray, "batch classes"]) -> Bool[AnyArray, ""]:
    """Whether rows of scores vary, and yet are all non-negative with a sum of one."""
    sum_to_one = abs(scores.sum(-1) - 1).max() < 1e-2
    return (scores.min() >= 0) & sum_to_one & (scores != scores[:1]).any()


def are_finite(scores: Float[AnyArray, "*batch classes"]) -> Bool[AnyArray, "*batch"]:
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
