"""What an audit returns, and how both audits single out components."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.ndimage import median_filter

from jaxtilt.auditing.coverage import NEGLIGIBLE, Coverage
from jaxtilt.checks import number, tracing
from jaxtilt.pca.basis import Basis

SHOWN = 6
STANDS_OUT = 1.3


@dataclass(frozen=True, eq=False)
class Audit:
    """The outcome of `audit` or `audit_model`.

    Attributes:
        score: about 1 for an ordinary model; it grows with the strength of a tilt.
        threshold: the score above which the model is suspicious.
        spectrum: the sensitivity to each component of the basis, shape ``(m,)``.
        variances: the data's variance along each.
        suspects: a mask of the components to remove. It is empty unless the model is suspicious.
        directions: the strongest unit directions within the suspects, at most six. They are shaped
            like an image, tile or patch; for a dense layer, like its input vector.
        images_needed: None if there is a verdict. Otherwise the basis came from too few images to
            find a tilt or to rule one out, and this many will do.
    """

    score: float
    threshold: float
    spectrum: np.ndarray
    variances: np.ndarray
    suspects: np.ndarray
    directions: np.ndarray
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


def prepare(threshold: float, basis: Basis) -> tuple[float, Coverage]:
    """The checked threshold, and what the basis has seen."""
    if tracing():
        raise TypeError("an audit decides on the host; call it outside jit, vmap and grad")
    if not basis.variances[0] > 0:
        raise ValueError("the basis was fitted to data that do not vary")
    number("threshold", threshold, 0, strict=True)
    return float(threshold), Coverage.of(basis)


def removal_order(spectrum: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The components, from the one that the model feels most for how little the data use it."""
    return np.argsort(-_priority(spectrum, variances), kind="stable")


def suspects(
    spectrum: np.ndarray, variances: np.ndarray, needed: int, reach: float = 10.0
) -> np.ndarray:
    """The mask of the first `needed` components in `removal_order`, and of the rest of their tilt.

    A tilt's gains fall off, and its weaker directions alone would pass an audit. They are told by
    standing out from the spectrum's trend, at a priority within a factor `reach` of those needed.
    """
    priority = _priority(spectrum, variances)
    least = np.sort(priority)[-needed]
    smooth = median_filter(spectrum, max(len(spectrum) // 32, 5), mode="mirror")
    stands_out = spectrum > STANDS_OUT * np.minimum.accumulate(smooth)
    return (priority >= least) | (stands_out & (priority >= least / reach))


def strongest(responses: np.ndarray, components: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The leading directions of rows of `responses`, which are coordinates in `components`."""
    if not responses.size:
        return np.zeros((0, *shape), np.float32)
    _, gains, directions = np.linalg.svd(responses, full_matrices=False)
    return (directions[gains > gains[0] / 100][:SHOWN] @ components.T).reshape(-1, *shape)


def _priority(spectrum: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return spectrum / np.sqrt(np.maximum(variances / variances[0], NEGLIGIBLE))
