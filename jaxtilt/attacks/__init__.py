"""Attack methods. Run one with `jaxtilt.attack` or `jaxtilt.perturb`."""

from jaxtilt.attacks.ascent import confidence_ascent
from jaxtilt.attacks.auto_pgd import apgd
from jaxtilt.attacks.base import Attack, Outcome, Probe, Problem, Status
from jaxtilt.attacks.projected import bim, fgsm, pgd
from jaxtilt.attacks.sampling import random_sampling
from jaxtilt.attacks.squares import square

__all__ = [
    "Attack",
    "Outcome",
    "Probe",
    "Problem",
    "Status",
    "apgd",
    "bim",
    "confidence_ascent",
    "fgsm",
    "pgd",
    "random_sampling",
    "square",
]
