"""The one switch for everything in this package."""

import os

from jaxtilt.checks import one_of
from jaxtilt.core.devices import on_cpu

VARIABLE = "JAXTILT_CPU_WORKAROUNDS"


def enabled() -> bool:
    """Whether the workarounds apply: on a CPU, unless ``JAXTILT_CPU_WORKAROUNDS`` is 0.

    Set the variable before Python starts, since code that is already compiled stays as it is.
    """
    return one_of(VARIABLE, os.environ.get(VARIABLE) or "1", ("0", "1")) == "1" and on_cpu()
