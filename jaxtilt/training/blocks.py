"""How many training steps an accelerator takes without a word from the host.

A loop whose length is known only at run time makes a GPU wait for the host at every turn, which
is a large part of a small model's step. A loop of fixed length cannot be cut short, and each new
length is a new program. So an epoch is cut into equal blocks of a fixed length, and the clock
decides only how many of them a call takes.
"""

import math

from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxtilt.core import jaxprs
from jaxtilt.core.devices import CALL_SECONDS

# Long enough to hide the wait, and short enough for a GPU ten times slower than the guess.
BLOCK_SECONDS = 0.1
# Orders of magnitude for a middling GPU: an operation's launch, and each value that it gives.
OPERATION_SECONDS = 1e-6
VALUE_SECONDS = 1e-11


def guessed_seconds(jaxpr: Jaxpr | ClosedJaxpr) -> float:
    """Roughly how long a program takes on an accelerator. A ``while`` loop may take any time."""
    seconds = 0.0
    for equation, times in jaxprs.walk(jaxpr):
        if times and equation.primitive.name == "while":
            return math.inf
        values = sum(math.prod(getattr(output.aval, "shape", ())) for output in equation.outvars)
        seconds += times * (OPERATION_SECONDS + values * VALUE_SECONDS)
    return seconds


def block_length(step_seconds: float, per_epoch: int) -> int:
    """The divisor of an epoch's steps that takes nearest to `BLOCK_SECONDS`, and fits in a call."""
    most = min(per_epoch, int(CALL_SECONDS / step_seconds))
    divisors = [steps for steps in range(1, most + 1) if per_epoch % steps == 0]
    return min(
        divisors, key=lambda steps: abs(math.log(steps * step_seconds / BLOCK_SECONDS)), default=1
    )
