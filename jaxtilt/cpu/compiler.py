"""Options that make XLA's CPU compiler faster, for one program at a time."""

from typing import Literal

import jaxlib

from jaxtilt.cpu.switch import enabled

# How long a program runs: on a few images, for about as long as it takes to compile, or for far
# longer.
Duration = Literal["briefly", "seconds", "minutes"]


def compiler_options(runs: Duration) -> dict[str, bool | int]:
    """Spend no more on compiling a program than it can pay back."""
    options: dict[str, bool | int] = {}
    if not enabled() or runs == "minutes":
        return options
    if runs == "briefly":
        options["xla_backend_optimization_level"] = 0
    # The older emitters take two thirds of the time, for 4% slower code. Later versions lack them.
    if jaxlib.__version__.startswith("0.10."):
        options["xla_cpu_use_fusion_emitters"] = False
    return options
