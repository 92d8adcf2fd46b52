"""Options that make XLA's CPU compiler faster, for one program at a time."""

import jaxlib

from jaxtilt.cpu.switch import enabled


def compiler_options() -> dict[str, bool]:
    """The older emitters compile an attack in two thirds of the time, and it runs as fast.

    Later versions of XLA do not have them.
    """
    older = enabled() and jaxlib.__version__.startswith("0.10.")
    return {"xla_cpu_use_fusion_emitters": False} if older else {}
