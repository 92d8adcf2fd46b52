"""Keeping a targeted search from running away.

Among many classes, the margin stalls just short of zero until the direction satisfies dozens of
rivals at once. A radius that grew meanwhile would run to the corners of the box, where the search
finds a far success and cannot come back. So the radius is limited by a secant estimate of the
distance, and a round that stalls at the limit is followed by a longer one.
"""

from typing import NamedTuple

import jax.numpy as jnp
import optax

from jaxtilt.attacks.methods.minimum_norm import constants as c
from jaxtilt.attacks.methods.minimum_norm.iterates import Schedule
from jaxtilt.core.shapes import Count, Flag, Scalar
from jaxtilt.norms import Norm
from jaxtilt.norms.l2 import L2


def first_share(norm: Norm) -> float:
    """The first radius towards a target, as a share of the linear estimate."""
    return c.FIRST_SHARE if norm is L2 else 1


class Pursuit(NamedTuple):
    """What a targeted search has learnt of its target's distance.

    Attributes:
        estimate: the least radius at which a secant of the margin reached 0 in this round.
        margin, secant: the highest margin so far, and the secant's radius at that point.
        held: the steps of this round that failed at the limit.
        stalls: the rounds that have stalled.
        linear: the first gradient's estimate of the distance. A secant from nearer in falls short.
    """

    estimate: Scalar
    margin: Scalar
    secant: Scalar
    held: Count
    stalls: Count
    linear: Scalar

    @staticmethod
    def begin() -> "Pursuit":
        """Before the first step."""
        unknown = jnp.float32(jnp.inf)
        return Pursuit(unknown, -unknown, unknown, jnp.int32(0), jnp.int32(0), jnp.float32(0))

    def seen(self, norm: Norm, radius: Scalar, margin: Scalar, gap: Scalar) -> "Pursuit":
        """After a point at this radius had this margin."""
        closed = jnp.minimum(1 + margin / gap, 1)
        linear = jnp.where(self.linear > 0, self.linear, radius / first_share(norm))
        usable = (radius > 0) & (radius >= linear) & (closed > 0)
        secant = jnp.where(usable, radius / closed, jnp.inf)
        closer = self._replace(margin=margin, secant=secant)
        return optax.tree.where(margin > self.margin, closer, self)._replace(
            estimate=jnp.minimum(self.estimate, secant),
            held=self.held + ((margin <= 0) & (radius >= self.estimate)),
            linear=linear,
        )

    def limit(self, schedule: Schedule) -> Scalar:
        """The largest radius to try before the first success. The last resort has none."""
        limit = (
            c.SECANT_LIMIT * self.estimate * c.LIMIT_IN_OVERTIME ** (schedule.overtime / c.OVERTIME)
        )
        return jnp.where(schedule.round >= c.RETRIES, jnp.inf, limit)

    def stalled(self, length: Scalar) -> Flag:
        """Whether the limit held a round of this length back."""
        return self.held >= c.STALLED * length

    def after_round(self, stalled: Flag) -> "Pursuit":
        """The next round goes by the point that came closest, which may lie further out."""
        return self._replace(estimate=self.secant, held=jnp.int32(0), stalls=self.stalls + stalled)
