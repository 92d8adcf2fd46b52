"""Defences: adversarial training, which works, and some that only appear to."""

from jaxtilt.defences.adversarial import adversarial_training, n_fgsm, trades
from jaxtilt.defences.defensive_distillation import distillation, sensitivity
from jaxtilt.defences.loss_landscape import pgd_losses
from jaxtilt.defences.obfuscated import (
    Obfuscation,
    bit_depth,
    jpeg_compression,
    purification,
    random_dither,
    random_resizing,
    saturation,
)

__all__ = [
    "Obfuscation",
    "adversarial_training",
    "bit_depth",
    "distillation",
    "jpeg_compression",
    "n_fgsm",
    "pgd_losses",
    "purification",
    "random_dither",
    "random_resizing",
    "saturation",
    "sensitivity",
    "trades",
]
