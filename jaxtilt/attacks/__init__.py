"""Attack methods. Run one with `jaxtilt.attack` or `jaxtilt.perturb`."""

from jaxtilt.attacks.ascent import confidence_ascent
from jaxtilt.attacks.base import Attack, Outcome, Probe, Problem, Status

__all__ = [
    "Attack",
    "Outcome",
    "Probe",
    "Problem",
    "Status",
    "confidence_ascent",
]
