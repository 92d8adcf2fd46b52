"""Defences against trained backdoors, and two well-known triggers to try them on."""

from jaxtilt.backdoor_defences.feature_outliers import activation_clustering, spectral_signatures
from jaxtilt.backdoor_defences.fine_pruning import fine_prune
from jaxtilt.backdoor_defences.input_entropy import strip
from jaxtilt.backdoor_defences.pca_scans import energy_scan, signal_scan
from jaxtilt.backdoor_defences.screening import Screening
from jaxtilt.backdoors.triggers import Trigger, badnets, blended

__all__ = [
    "Screening",
    "Trigger",
    "activation_clustering",
    "badnets",
    "blended",
    "energy_scan",
    "fine_prune",
    "signal_scan",
    "spectral_signatures",
    "strip",
]
