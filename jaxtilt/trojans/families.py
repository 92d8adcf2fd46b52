"""The kinds of trigger that are searched for, and how one picture stands for a trigger.

Mid-grey is the trigger that changes nothing. A picture `p` has the signed change ``v = 2p - 1``. An
additive trigger adds `v`. A painted one covers each value with white where `v` is positive and with
black where it is negative, at opacity ``|v|``.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtilt.backdoors.triggers import Trigger
from jaxtilt.core.shapes import AnyArray, Flag
from jaxtilt.pca.basis import Basis

GREY = 0.5
# A smooth trigger may use this share of the components freely, and the others as images do.
SMOOTH_SHARE = 1 / 30
# The low-variance components hold this share of the variance between them.
TAIL_SHARE = 0.02


class Family(NamedTuple):
    """Triggers that are small in one sense.

    Attributes:
        name: what such a trigger looks like.
        largest: the size at which the search starts. It is the mean opacity of a painted trigger,
            and the root mean square of an additive one, with each component divided by its
            allowance.
        painted: whether it covers the image, and is not added to it.
    """

    name: str
    largest: float
    painted: bool = False


SPARSE = Family("sparse", 0.064, painted=True)
FAINT = Family("faint", 0.128)
SMOOTH = Family("smooth", 0.4)
LOW_VARIANCE = Family("low-variance", 0.128)
FAMILIES = (SPARSE, FAINT, SMOOTH, LOW_VARIANCE)


def allowances(basis: Basis) -> Float[np.ndarray, "families m"]:
    """How freely each of the `FAMILIES` may use each component, from 0 to 1."""
    variances = np.asarray(basis.variances)
    varying = variances[variances > 0]
    free = varying[int(SMOOTH_SHARE * len(varying))]
    limited = {
        SMOOTH: np.sqrt(np.clip(variances / free, 0, 1)),
        LOW_VARIANCE: np.asarray(basis.tail(TAIL_SHARE)),
    }
    return np.array([limited.get(each, np.ones(basis.size)) for each in FAMILIES], np.float32)


def as_trigger(picture: Float[AnyArray, "*image"], painted: Flag | bool) -> Trigger:
    """The trigger that a picture stands for.

    >>> grey = np.full((1, 3), 0.5)
    >>> as_trigger(np.array([0.25, 0.5, 1.0]), painted=True).corrupt(grey).tolist()
    [[0.25, 0.5, 1.0]]
    >>> as_trigger(np.array([0.25, 0.5, 0.625]), painted=False).corrupt(grey).tolist()
    [[0.0, 0.5, 0.75]]
    """
    change = 2 * (picture - GREY)
    opacity = jnp.where(painted, abs(change), 0)
    return Trigger(opacity, jnp.where(painted, jnp.maximum(change, 0), change))
