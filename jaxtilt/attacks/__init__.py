"""Attack methods. Run one with `jaxtilt.attack` or `jaxtilt.perturb`."""

from jaxtilt.attacks.methods.adaptive_warp import adaptive_warp
from jaxtilt.attacks.methods.apgd import apgd
from jaxtilt.attacks.methods.bsr import bsr
from jaxtilt.attacks.methods.carlini_wagner.literal import carlini_wagner_literal
from jaxtilt.attacks.methods.carlini_wagner.warm import carlini_wagner
from jaxtilt.attacks.methods.cgba import cgba
from jaxtilt.attacks.methods.confidence_ascent import confidence_ascent
from jaxtilt.attacks.methods.ddn import ddn
from jaxtilt.attacks.methods.deepfool import deepfool
from jaxtilt.attacks.methods.di_fgsm import di_fgsm
from jaxtilt.attacks.methods.fmn import fmn
from jaxtilt.attacks.methods.from_labels.search import from_labels
from jaxtilt.attacks.methods.from_scores.search import from_scores
from jaxtilt.attacks.methods.hop_skip_jump import hop_skip_jump
from jaxtilt.attacks.methods.jsma import jsma
from jaxtilt.attacks.methods.mi_fgsm import mi_fgsm
from jaxtilt.attacks.methods.minimum_norm.rounds import minimum_norm
from jaxtilt.attacks.methods.multitargeted.search import multitargeted
from jaxtilt.attacks.methods.pgd import bim, fgsm, pgd
from jaxtilt.attacks.methods.random_sampling import random_sampling
from jaxtilt.attacks.methods.rays import rays
from jaxtilt.attacks.methods.sigma_zero import sigma_zero
from jaxtilt.attacks.methods.smallest_epsilon import smallest_epsilon
from jaxtilt.attacks.methods.square import square
from jaxtilt.attacks.outcome import Outcome, Status
from jaxtilt.attacks.protocol import Attack, Probe, Problem

__all__ = [
    "Attack",
    "Outcome",
    "Probe",
    "Problem",
    "Status",
    "adaptive_warp",
    "apgd",
    "bim",
    "bsr",
    "carlini_wagner",
    "carlini_wagner_literal",
    "cgba",
    "confidence_ascent",
    "ddn",
    "deepfool",
    "di_fgsm",
    "fgsm",
    "fmn",
    "from_labels",
    "from_scores",
    "hop_skip_jump",
    "jsma",
    "mi_fgsm",
    "minimum_norm",
    "multitargeted",
    "pgd",
    "random_sampling",
    "rays",
    "sigma_zero",
    "smallest_epsilon",
    "square",
]
