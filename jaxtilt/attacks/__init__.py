"""Attack methods. Run one with `jaxtilt.attack` or `jaxtilt.perturb`."""

from jaxtilt.attacks.ascent import confidence_ascent
from jaxtilt.attacks.auto_pgd import apgd
from jaxtilt.attacks.base import Attack, Outcome, Probe, Problem, Status
from jaxtilt.attacks.carlini import carlini_wagner
from jaxtilt.attacks.carlini_literal import carlini_wagner_literal
from jaxtilt.attacks.decoupled import ddn
from jaxtilt.attacks.deep_fool import deepfool
from jaxtilt.attacks.fast_minimum import fmn
from jaxtilt.attacks.minimum import minimum_norm
from jaxtilt.attacks.projected import bim, fgsm, pgd
from jaxtilt.attacks.radius import smallest_epsilon
from jaxtilt.attacks.saliency import jsma
from jaxtilt.attacks.sampling import random_sampling
from jaxtilt.attacks.sigma import sigma_zero
from jaxtilt.attacks.squares import square

__all__ = [
    "Attack",
    "Outcome",
    "Probe",
    "Problem",
    "Status",
    "apgd",
    "bim",
    "carlini_wagner",
    "carlini_wagner_literal",
    "confidence_ascent",
    "ddn",
    "deepfool",
    "fgsm",
    "fmn",
    "jsma",
    "minimum_norm",
    "pgd",
    "random_sampling",
    "sigma_zero",
    "smallest_epsilon",
    "square",
]
