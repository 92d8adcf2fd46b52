"""What an audit returns, and how both audits single out components."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import median_filter

from jaxtilt.auditing.coverage import NEGLIGIBLE
from jaxtilt.checks import number, tracing
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.matrices import Mask

if TYPE_CHECKING:
    import pandas as pd

# An audit gives at most this many directions, down to this share of the strongest one's gain.
SHOWN = 6
WEAKEST_SHOWN = 0.01
# A component stands out if the model feels it this many times more than the spectrum's trend. The
# trend is a running median over this share of the components, or this many if that is more.
STANDS_OUT = 1.3
TREND_SHARE = 1 / 32
NARROWEST_TREND = 5
# A normal value is this many times its median size in less than one case of a thousand.
BEYOND_CHANCE = 5


@dataclass(frozen=True, eq=False)
class Audit:
    """The outcome of `audit` or `audit_model`.

    Attributes:
        score: about 1 for an ordinary model; it grows with the strength of a tilt.
        threshold: the score above which the model is suspicious.
        spectrum: the sensitivity to each component of the basis.
        variances: the data's variance along each.
        suspects: a mask of the components to remove. It is empty unless the model is suspicious.
        directions: the strongest unit directions within the suspects, at most six. They are shaped
            like an image, tile or patch; for a dense layer, like its input vector.
        images_needed: None if there is a verdict. Otherwise the basis came from too few images to
            find a tilt or to rule one out, and this many will do.
    """

    score: float
    threshold: float
    spectrum: Float[np.ndarray, " m"]
    variances: Float[np.ndarray, " m"]
    suspects: Mask
    directions: Float[np.ndarray, " shown *image"]
    images_needed: int | None = None

    @property
    def verdict(self) -> Literal["suspicious", "passed", "cannot tell"]:
        """The outcome in a word or two."""
        if self.images_needed is not None:
            return "cannot tell"
        return "suspicious" if self.score > self.threshold else "passed"

    @property
    def suspicious(self) -> bool:
        """Whether a tilt was found. Raises ValueError if the `verdict` is "cannot tell"."""
        if self.verdict == "cannot tell":
            raise ValueError(
                "the audit cannot tell: the basis varies in too few directions to find a tilt or "
                f"to rule one out; fit it to at least {self.images_needed} different images"
            )
        return self.verdict == "suspicious"

    def __repr__(self) -> str:
        outcome = (
            f"cannot tell, images_needed={self.images_needed}"
            if self.verdict == "cannot tell"
            else f"suspicious={self.suspicious}"
        )
        return (
            f"Audit({outcome}, score={self.score:.3g}, "
            f"threshold={self.threshold:.3g}, suspects={self.suspects.sum()}/{self.suspects.size})"
        )

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each component: its `variance`, `sensitivity` and whether it is a `suspect`."""
        from jaxtilt.report.output.notebook import frame

        return frame(
            {"variance": self.variances, "sensitivity": self.spectrum, "suspect": self.suspects}
        )

    def _repr_html_(self) -> str:
        from jaxtilt.auditing.plots import as_result
        from jaxtilt.report.output.notebook import html

        return html(as_result({"audit": self}))


def checked_threshold(threshold: float) -> float:
    """An audit's threshold, if it is positive and the audit is not being traced."""
    if tracing():
        raise TypeError("an audit decides on the host; call it outside jit, vmap and grad")
    number("threshold", threshold, 0, strict=True)
    return float(threshold)


def removal_order(
    spectrum: Float[np.ndarray, " m"], variances: Float[np.ndarray, " m"]
) -> Int[np.ndarray, " m"]:
    """The components, from the one that the model feels most for how little the data use it."""
    return np.argsort(-_priority(spectrum, variances), kind="stable")


def suspects(
    spectrum: Float[np.ndarray, " m"],
    variances: Float[np.ndarray, " m"],
    needed: int,
    reach: float = 10.0,
) -> Mask:
    """The mask of the first `needed` components in `removal_order`, and of the rest of their tilt.

    A tilt's gains fall off, and its weaker directions alone would pass an audit. They are told by
    standing out from the spectrum's trend, at a priority within a factor `reach` of those needed.
    """
    priority = _priority(spectrum, variances)
    least = np.sort(priority)[-needed]
    stands_out = spectrum > STANDS_OUT * np.minimum.accumulate(_trend(spectrum))
    return (priority >= least) | (stands_out & (priority >= least / reach))


def without_chance(spectrum: Float[np.ndarray, " m"]) -> Float[np.ndarray, " m"]:
    """The spectrum's trend, and its own value only where that is too far above to be chance."""
    trend = _trend(spectrum)
    return np.where(spectrum > BEYOND_CHANCE * trend, spectrum, trend)


def strongest_directions(
    basis: Basis, responses: Float[np.ndarray, "rows m"], within: Mask
) -> Float[np.ndarray, "shown m"]:
    """The leading singular vectors of these rows of coordinates, `within` some components."""
    if not within.any():
        return np.zeros((0, basis.size), np.float32)
    _, gains, vectors = np.linalg.svd(responses[:, within], full_matrices=False)
    vectors = vectors[gains > WEAKEST_SHOWN * gains[0]][:SHOWN]
    coordinates = np.zeros((len(vectors), basis.size), np.float32)
    coordinates[:, within] = vectors
    return np.asarray(basis.combine(coordinates))


def _trend(spectrum: Float[np.ndarray, " m"]) -> Float[np.ndarray, " m"]:
    width = max(int(TREND_SHARE * len(spectrum)), NARROWEST_TREND)
    return median_filter(spectrum, width, mode="mirror")


def _priority(
    spectrum: Float[np.ndarray, " m"], variances: Float[np.ndarray, " m"]
) -> Float[np.ndarray, " m"]:
    return spectrum / np.sqrt(np.maximum(variances / variances[0], NEGLIGIBLE))
