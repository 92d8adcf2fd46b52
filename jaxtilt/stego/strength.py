"""How strong a decoder is, and the strength that suits a basis."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxtilt.checks import number, static_integer, traced
from jaxtilt.pca.basis import Basis
from jaxtilt.tilting.layer import tilt_gains

# The PSNR of a steganogram against its cover at which the change is hard to see.
COVER_DB = 35.0
# The falloffs that are tried. Through noise of one size 0.5 carries the most, and the paper's 1
# suits carriers that get far noisier from each to the next.
FALLOFFS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
# An error in a decoded natural image counts this many times one in a decoded secret: a decoder
# that costs accuracy gets noticed. Tuned with a ResNet-18, on photographs held out of the basis.
NATURAL_WEIGHT = 4.0
# The same for the error of a steganogram beyond what is allowed.
EXCESS_WEIGHT = 100.0
# The variance of the error of rounding to 8 bits.
ROUNDING_NOISE = 1 / 12 / 255**2
# The share of the cover's allowance that the secret gets even if emptying the carriers takes all.
LEAST_PAYLOAD = 0.25


class Strength(NamedTuple):
    """A decoder's settings, in the order in which `encode` and `decode` take them.

    Attributes:
        k: the tilting factor, which is the largest gain.
        d: how many components of the secret it restores.
        falloff: the power of σ that the gains follow. The paper's is 1.
    """

    k: float
    d: int
    falloff: float = 1.0

    def gains(self, basis: Basis) -> Float[jax.Array, " d"]:
        """The gᵢ."""
        return self.k * tilt_gains(basis, 1.0, self.d) ** self.falloff


PAPER = Strength(k=450.0, d=1024)


def choose(
    basis: Basis,
    k: float | None = None,
    d: int | None = None,
    falloff: float | None = None,
    *,
    cover_db: float = COVER_DB,
    gated: bool = False,
) -> Strength:
    """Fill in the settings that are not given, from the basis's variances alone.

    k is the least with which an 8-bit steganogram is expected to be `cover_db` from its cover, in
    PSNR. d and the falloff give the least expected error in the decoded secrets and natural images
    together, or in the secrets alone if the decoder will be `gated`. If k is given, the falloff is
    the paper's unless it is given too.

    >>> variances = 1 / np.arange(1.0, 301) ** 2
    >>> choose(Basis(np.zeros(300), np.eye(300), variances), cover_db=40)
    Strength(k=17.8, d=53, falloff=0.5)
    """
    if traced(basis, k, falloff):
        raise TypeError("k and d are chosen on the host; give both under jit and vmap")
    if k == 0 or d == 0 or (k is not None and d is not None):
        return _or_papers(k, d or 0, falloff)
    variances = np.asarray(basis.variances, np.float64)
    if len(variances) < 2 or not variances[0] > 0:
        raise ValueError("the basis was fitted to data that do not vary")
    allowed = basis.size * 10 ** (-float(number("cover_db", cover_db, 0, 50)) / 10)

    powers = FALLOFFS if k is None and falloff is None else [_or_papers(k, d, falloff).falloff]
    trials = []
    for power in powers:
        factors, errors = _forecast(variances, k, power, allowed=allowed, gated=gated)
        count = int(errors.argmin()) + 1 if d is None else _checked_d(basis, d)
        factor = float(f"{factors[count - 1]:.3g}") if k is None else k
        trials.append((errors[count - 1], Strength(factor, count, power)))
    return min(trials)[1]


def _forecast(
    variances: Float[np.ndarray, " m"],
    k: float | None,
    falloff: float,
    *,
    allowed: float,
    gated: bool,
) -> tuple[Float[np.ndarray, " half"], Float[np.ndarray, " half"]]:
    """For each d from 1 on: k, and the expected error of the decoder.

    All errors are sums of squares over an image. A cover may change by `allowed`.
    """
    half = len(variances) // 2
    leading, flattest = variances[:half], variances[::-1][:half]
    shares = (np.maximum(leading, ROUNDING_NOISE) / variances[0]) ** number("falloff", falloff, 0)
    unit_payload, emptied = np.cumsum(2 * leading / shares), np.cumsum(flattest)
    room = allowed - emptied - len(variances) * ROUNDING_NOISE
    payload = np.maximum(room, LEAST_PAYLOAD * allowed)
    if k is not None:
        payload = unit_payload / float(number("k", k)) ** 2
    squared_k = unit_payload / payload

    # What is not restored differs twice: the cover's detail stays, and the secret's is lost.
    unrestored = 2 * (variances.sum() - np.cumsum(leading)) - emptied
    rounding = squared_k * ROUNDING_NOISE * np.cumsum(shares)
    natural = squared_k * np.cumsum(shares * np.maximum(flattest, ROUNDING_NOISE))
    excess = np.maximum(payload - room, 0)
    errors = unrestored + payload + rounding + EXCESS_WEIGHT * excess
    return np.sqrt(squared_k), errors if gated else errors + NATURAL_WEIGHT * natural


def completed(basis: Basis, k: float | None, d: int | None, falloff: float | None) -> Strength:
    """The checked settings. What is not given is the paper's or, if separable, from `choose`."""
    chosen = basis.separable and (k is None or d is None)
    settings = choose(basis, k, d, falloff) if chosen else _or_papers(k, d, falloff)
    return Strength(
        k=number("k", settings.k),
        d=_checked_d(basis, settings.d),
        falloff=number("falloff", settings.falloff, 0),
    )


def _or_papers(k: float | None, d: int | None, falloff: float | None) -> Strength:
    return Strength(
        k=PAPER.k if k is None else k,
        d=PAPER.d if d is None else d,
        falloff=PAPER.falloff if falloff is None else falloff,
    )


def _checked_d(basis: Basis, d: int) -> int:
    """`d`, at most half the dimension, so that the first d and the last d components are apart."""
    return static_integer("d", d, 0, basis.size // 2)
