"""Telling a tilt from the weights that it was added to, in a basis that is not the attacker's.

In a sample, a flat direction correlates by chance with every component, so a tilt leaks into all of
them: no set of components holds the tilt and nothing else. But it drives only some directions of
the output. Along each, the honest weights' energy falls or stays level from one component to the
next, while the tilt's rises. A fit of both curves gives a Wiener filter, which takes from each
weight the share of the energy that is the tilt's.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxtilt.pca.matrices import Mask

# Energies are averaged over bands of components, which are finest at both ends. A band's width is
# this share of its distance from the nearer end, within these limits.
BAND_GROWTH = 0.2
FEWEST_IN_BAND = 8
WIDEST_BAND_SHARE = 1 / 32
# With fewer, there are too few bands to tell the two curves apart.
FEWEST_COMPONENTS = 8 * FEWEST_IN_BAND
# Each curve is a sum of these powers of the component's rank. The steep ones fit a sudden rise.
HONEST_POWERS = (0, -1, -2)
TILT_POWERS = (2, 5, 12, 40, 150)
FITTING_STEPS = 60
# An output direction counts as tilted if a rising curve gains this much log-likelihood.
LEAST_EVIDENCE = 8
# A tilt may stay level over many bands. Its rise ends within this factor of its height.
PLATEAU = 3
# In the attacker's own basis a tilt is a few large weights. A suspect weight is left out of the fit
# if its energy is this many times its band's median, which is about five standard deviations.
OUTLIER = 50
# It is all tilt if its energy is this many times the honest curve.
SPIKE = 16
# Of the largest energy. It keeps the logarithms finite.
LEAST_ENERGY = 1e-24

Weights: TypeAlias = Float[np.ndarray, "m outputs"]
Banded: TypeAlias = Float[np.ndarray, "bands directions"]


class Estimate(NamedTuple):
    """A tilt in the coordinates of a basis.

    Attributes:
        tilt: what to subtract from the weights.
        errors: the expected squared error of each of its rows.
    """

    tilt: Weights
    errors: Float[np.ndarray, " m"]


def estimate_tilt(weights: Weights, variances: Float[np.ndarray, " m"], suspects: Mask) -> Estimate:
    """The part of the weights that is a tilt, given the components in which it stands out."""
    scale = np.abs(weights).max()
    directions = np.linalg.svd(weights[suspects] / scale, full_matrices=False)[2]
    responses = weights / scale @ directions.T
    energies = responses**2

    starts = _band_starts(len(weights))
    widths = np.diff(starts, append=len(weights))
    bands = np.split(energies, starts[1:])
    medians = np.stack([np.quantile(band, 0.5, axis=0, method="lower") for band in bands])
    outliers = suspects[:, None] & (energies > OUTLIER * medians.repeat(widths, 0))
    sums = np.add.reduceat(np.where(outliers, 0, energies), starts, dtype=float)
    levels = sums / np.add.reduceat(~outliers, starts) + LEAST_ENERGY

    # A direction's honest energy may rise at first, up to the components that it mostly reads.
    read = np.add.reduceat(energies * (variances * ~suspects)[:, None], starts).cumsum(0)
    curves = _curves(levels, starts + widths / 2, widths, falling=read >= read[-1] / 2)
    honest, total = (curve.astype(np.float32).repeat(widths, 0) for curve in curves)

    spikes = suspects[:, None] & (energies > SPIKE * honest)
    shares = np.where(spikes, 1, 1 - honest / total)
    errors = (shares * honest).sum(1, dtype=float) * float(scale) ** 2
    return Estimate(shares * responses @ directions * scale, errors)


def _band_starts(size: int) -> Int[np.ndarray, " bands"]:
    starts = [0]
    while True:
        from_end = min(starts[-1], size - starts[-1])
        width = max(int(min(BAND_GROWTH * from_end, WIDEST_BAND_SHARE * size)), FEWEST_IN_BAND)
        if starts[-1] + width > size - FEWEST_IN_BAND // 2:
            return np.array(starts)
        starts.append(starts[-1] + width)


def _curves(
    levels: Banded,
    ranks: Float[np.ndarray, " bands"],
    widths: Int[np.ndarray, " bands"],
    falling: Bool[np.ndarray, "bands directions"],
) -> tuple[Banded, Banded]:
    """The expected energy of the honest weights, and of those with the tilt.

    The fit covers the bands where honest energy is `falling`, up to the top of the tilt. Beyond
    that, all that exceeds the honest curve is the tilt's. Where the evidence for a rise is weak,
    there is one curve, which is fitted to the very end.
    """
    rise = levels / np.minimum.accumulate(np.where(falling, levels, np.inf))
    height = rise.max(0)
    top = (rise >= np.maximum(height / PLATEAU, np.sqrt(height))).argmax(0)
    relative = ranks[:, None] / ranks[top]
    counts = widths[:, None] * (falling & (relative <= 1))

    falls = np.stack([relative**power for power in HONEST_POWERS])
    rises = np.stack([np.minimum(relative, 1) ** power for power in TILT_POWERS])
    terms, likelihood = _fit(np.concatenate([falls, rises]), levels, counts)
    tilted = likelihood - _fit(falls, levels, counts)[1] > LEAST_EVIDENCE
    honest = terms[: len(falls)].sum(0) + LEAST_ENERGY
    total = np.maximum(np.where(relative <= 1, terms.sum(0), levels), honest)
    untilted = _fit(falls, levels, widths[:, None] * falling)[0].sum(0) + LEAST_ENERGY
    return np.where(tilted, honest, untilted), np.where(tilted, total, untilted)


def _fit(
    shapes: Float[np.ndarray, "terms bands directions"],
    levels: Banded,
    counts: Int[np.ndarray, "bands directions"],
) -> tuple[Float[np.ndarray, "terms bands directions"], Float[np.ndarray, " directions"]]:
    """The multiples of the shapes whose sum is the likeliest variance, and its log-likelihood.

    Each level is the mean square of `counts` normal values. Every multiple starts as the largest
    that stays below the levels, and multiplicative updates keep it positive.
    """
    terms = shapes / (shapes / levels * (counts > 0)).max(1, keepdims=True)
    for _ in range(FITTING_STEPS):
        variances = terms.sum(0)
        shares = counts * terms / variances
        explained = (shares * levels / variances).sum(1, keepdims=True)
        terms *= explained / np.maximum(shares.sum(1, keepdims=True), np.finfo(float).tiny)
    variances = terms.sum(0)
    return terms, -(counts * (np.log(variances) + levels / variances)).sum(0) / 2
