"""The runs of the multi-targeted search: how long and how hot each is, and where it starts."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxtilt.attacks.methods.multitargeted import constants as c
from jaxtilt.attacks.methods.multitargeted.evidence import Evidence, entry
from jaxtilt.core.shapes import Count, Scalar

RANDOM, POLISHING = 0, 1


class Run(NamedTuple):
    """The run in hand.

    Attributes:
        number: the earlier runs towards its `target`.
        step: its steps so far, of `length`.
        hottest: its first temperature.
        record, result: the target's best lead before the run, and within it.
    """

    target: Count
    number: Scalar
    step: Scalar
    length: Scalar
    hottest: Scalar
    record: Scalar
    result: Scalar

    @property
    def temperature(self) -> Scalar:
        return self.hottest * (1 - self.step / (self.length - 1))


def next_run(evidence: Evidence, target: Count, stretch: float) -> tuple[Run, Scalar]:
    """A run towards `target`, lengthened by `stretch`, and its place in the cycle of starts."""
    number, record = entry(evidence.runs, target), entry(evidence.leads, target)
    leading = (record >= evidence.leads.max()) & (number > 0)
    kind = jnp.where(leading, (number - 1) % c.CYCLE, RANDOM)
    warm = jnp.where(kind == POLISHING, c.POLISHING_TEMPERATURE, c.REPAINTING_TEMPERATURE)
    length = jnp.where(number > 0, c.USUAL_STEPS + c.MORE_STEPS * number, c.SCREENING_STEPS)
    return Run(
        target=target.astype(jnp.int32),
        number=number,
        step=jnp.float32(0),
        length=jnp.round(stretch * length),
        hottest=jnp.where(kind == RANDOM, 1, warm),
        record=record,
        result=jnp.float32(-jnp.inf),
    ), kind
