"""Which attacks `evaluate` runs for one ε, and on which images. Each choice follows the last."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxtilt.attacks import Attack, Outcome, apgd, minimum_norm, multitargeted, pgd, square
from jaxtilt.attacks.methods.square import SQUARE_NORMS
from jaxtilt.attacks.protocol import MOST_EFFORT
from jaxtilt.norms import ConvexNorm, as_norm
from jaxtilt.norms.linf import LINF

NEAREST, SEARCH, RESUMED = "minimum norm", "multi-targeted", "Square, resumed"
# Square is tried on this many images across the whole range, and on as many of the closest, or on
# one in so many if that is more.
TRIED, TRIED_ONE_IN = 4, 16
TRIAL_QUERIES, SHORT_QUERIES, LONG_QUERIES = 150, 512, 4000
# The gradients were unreliable if Square went on to close this share of the clean margin on the
# median image, or the next on any.
TYPICAL_GAIN, LARGE_GAIN = 0.05, 0.25
# Otherwise an image gets more queries if it lacks at most this multiple of what the trial gained.
PROMISING, PROMISING_QUERIES = 2.0, 600

Mask = Bool[np.ndarray, " batch"]


class Gradients(NamedTuple):
    """Whether they are the model's `own`, whether it is `random`, and whether they are `costly`."""

    own: bool
    random: bool
    costly: bool


class Standing(NamedTuple):
    """The images that are unbroken, and the share of its clean margin that each has left.

    Without ε every image counts as unbroken. `total` is the outcome so far.
    """

    rows: Mask
    left: Float[np.ndarray, " batch"]
    total: Outcome

    @property
    def failed(self) -> Mask:
        """Those that have no success yet."""
        return self.rows & ~self.total.success

    def close(self, effort: int) -> Mask:
        """Those that have lost half of their margin, or less at a higher effort."""
        return self.rows & (self.left <= 1 - 0.5 / effort)


class Stage(NamedTuple):
    """One attack of the cascade, on some `rows`.

    Attributes:
        resumes: start from the closest point so far.
        uneven: a few images take far more steps than the rest, and would run in half-empty batches.
        start: other first points.
    """

    name: str
    method: Attack
    rows: Mask
    black_box: bool = False
    resumes: bool = False
    uneven: bool = False
    start: np.ndarray | None = None


def plan(
    norm: str,
    epsilon: np.ndarray | None,
    effort: int,
    gradients: Gradients,
    standing: Callable[[], Standing],
    masked: bool,
) -> Iterator[Stage]:
    """The stages. `standing` tells what those that were yielded have achieved."""
    nearest = minimum_norm(norm, effort=effort)
    has_square = norm in SQUARE_NORMS and not gradients.random
    if epsilon is None or (gradients.costly and not has_square):
        yield Stage(NEAREST, nearest, standing().rows)
        if masked and epsilon is None and (failed := standing().failed).any():
            # Within a mask no success may be near, so look for any at all before a close one.
            yield Stage("patch", multitargeted(1.0, effort=effort), failed, uneven=True)
            found = failed & ~standing().failed
            yield Stage(f"{NEAREST}, resumed", nearest, found, resumes=True)
        return
    if not isinstance(as_norm(norm), ConvexNorm):
        thorough = minimum_norm(norm, effort=min(10 * effort, MOST_EFFORT))
        yield Stage(NEAREST, thorough, standing().rows)
        return

    def squares(queries: int, area: float) -> Attack:
        return square(epsilon, norm, steps=queries * effort, area=area)

    trusted = gradients.own and not gradients.random
    if not gradients.costly:
        search = multitargeted(epsilon, norm, effort=effort)
        yield Stage(SEARCH, search, standing().rows, uneven=True)
        if not trusted:
            yield Stage(NEAREST, nearest, standing().rows)
        elif norm != LINF.name:
            # In L2 a projection is not exact inside the pixel box, and L1 has many local optima.
            yield Stage(NEAREST, nearest, standing().close(effort))
    if not has_square:
        # Noise defeats Square, but many small steps average it out.
        slow = pgd(epsilon, norm, steps=500 * effort, step_size=epsilon / 25)
        yield Stage("slow PGD", slow, standing().rows)
        return

    resuming = partial(Stage, black_box=True, resumes=True)
    if trusted:
        before, sample = standing().left, _sample(standing())
        yield resuming("Square, trial", squares(TRIAL_QUERIES, 0.1), sample, uneven=True)
        rows, left, _ = standing()
        gains = np.where(sample, before - left, 0)
        if np.median(gains[sample]) < TYPICAL_GAIN and gains.max() < LARGE_GAIN:
            promising = rows & sample & (left <= PROMISING * gains)
            yield resuming(RESUMED, squares(PROMISING_QUERIES, 0.05), promising, uneven=True)
            return
    yield Stage("Square", squares(SHORT_QUERIES, 0.4), standing().rows, black_box=True)
    if gradients.costly:
        yield Stage("short APGD", apgd(epsilon, norm, steps=5 * effort), standing().rows)
    yield resuming(RESUMED, squares(LONG_QUERIES, 0.1), standing().close(effort))
    if gradients.costly:
        yield Stage(NEAREST, nearest, standing().close(effort))


def _sample(standing: Standing) -> Mask:
    """The closest of the standing images, and a few from the whole range."""
    rows = np.flatnonzero(standing.rows)
    rows = rows[np.argsort(standing.left[rows], kind="stable")]
    closest = max(TRIED, math.ceil(len(rows) / TRIED_ONE_IN) - 1)
    sample = np.zeros_like(standing.rows)
    sample[rows[:closest]] = True
    sample[rows[np.linspace(0, len(rows) - 1, TRIED + 1).astype(int)]] = True
    return sample
