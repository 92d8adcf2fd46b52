"""Options for XLA's CPU compiler, for one program at a time."""

from typing import Literal

import jaxlib

from jaxtilt.core.devices import lanes
from jaxtilt.cpu.switch import enabled

# How long a program runs: on a few images, for about as long as it takes to compile, or for far
# longer, perhaps with convolutions for all cores to share.
Duration = Literal["briefly", "seconds", "minutes", "minutes of convolving"]


def compiler_options(runs: Duration) -> dict[str, bool | int | str]:
    """Spend no more on compiling a program than it can pay back."""
    options: dict[str, bool | int | str] = {}
    if not enabled():
        return options
    if runs == "briefly":
        options["xla_backend_optimization_level"] = 0
    # What follows was measured with this version, and later ones lack some of the options.
    if not jaxlib.__version__.startswith("0.10."):
        return options
    # Without this, XLA drops every optimization_barrier before it fuses loops.
    options["xla_disable_hlo_passes"] = "cse_barrier_expander"
    if runs in ("briefly", "seconds"):
        # The older emitters take two thirds of the time, for 4% slower code.
        options["xla_cpu_use_fusion_emitters"] = False
        # By default the code is compiled in 32 parts, each with a cost of its own.
        return options | {"xla_cpu_parallel_codegen_split_count": lanes()}
    options["xla_cpu_prefer_vector_width"] = 512
    if runs == "minutes of convolving" and lanes() > 1:
        # YNNPACK keeps most convolutions and batched products on one core. Eigen shares them out,
        # but is a quarter slower at the products of a dense network.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    return options
