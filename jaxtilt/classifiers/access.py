"""What can be had of a model: its gradients, only its scores, or only its labels."""

from enum import IntEnum

import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from jaxtilt.core import jaxprs


class Access(IntEnum):
    """Each kind of access includes those below it."""

    LABELS = 0
    SCORES = 1
    GRADIENTS = 2


ACCESS_NAMES = tuple(access.name.lower() for access in reversed(Access))


def access_to(jaxpr: ClosedJaxpr) -> Access:
    """Read from a classifier's trace, whose last input is the images.

    JAX cannot differentiate a callback to Python, unless a custom rule wraps it or the gradient
    has been stopped before it, as `bpda` does.
    """
    flat = jaxprs.steps(jaxpr.jaxpr)
    for place in jaxprs.downstream(flat, jaxpr.jaxpr.invars[-1], until={"stop_gradient"}):
        step = flat[place]
        if step.name in jaxprs.CALLBACKS:
            gives_labels = step.result.ndim == 1 and jnp.issubdtype(step.result.dtype, jnp.integer)
            return Access.LABELS if gives_labels else Access.SCORES
    return Access.GRADIENTS
