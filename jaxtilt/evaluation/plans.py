"""Which attacks `evaluate` runs for one ε, and on which images. Each choice follows the last."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxtilt.attacks import Attack, apgd, minimum_norm, multitargeted, pgd, square
from jaxtilt.attacks.methods.square import SQUARE_NORMS
from jaxtilt.attacks.protocol import MOST_EFFORT
from jaxtilt.norms import ConvexNorm, as_norm
from jaxtilt.norms.linf import LINF

NEAREST, SEARCH = "minimum norm", "multi-targeted"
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
    """The images that are unbroken, and the share of its clean margin that each has left."""

    rows: Mask
    left: Float[np.ndarray, " batch"]


class Stage(NamedTuple):
    """One attack of the cascade, on some `rows`.

    Attributes:
        resumes: start from the closest point so far.
        uneven: a few images take far more steps than the rest, and would run in half-empty batches.
    """

    name: str
    method: Attack
    rows: Mask
    black_box: bool = False
    resumes: bool = False
    uneven: bool = False


def plan(
    norm: str,
    epsilon: np.ndarray | None,
    effort: int,
    gradients: Gradients,
    standing: Callable[[], Standing],
) -> Iterator[Stage]:
    """The stages. `standing` tells what those that were yielded have achieved."""

    def close() -> Mask:
        """Those on which half of the margin is closed, or less at a higher effort."""
        rows, left = standing()
        return rows & (left <= 1 - 0.5 / effort)

    def squares(queries: int, area: float) -> Attack:
        return square(epsilon, norm, steps=queries * effort, area=area)

    nearest, costly = minimum_norm(norm, effort=effort), gradients.costly
    trusted = gradients.own and not gradients.random
    has_square = norm in SQUARE_NORMS and not gradients.random
    if epsilon is None or (costly and not has_square):
        yield Stage(NEAREST, nearest, standing().rows)
        return
    if not isinstance(as_norm(norm), ConvexNorm):
        thorough = minimum_norm(norm, effort=min(10 * effort, MOST_EFFORT))
        yield Stage(NEAREST, thorough, standing().rows)
        return

    if not costly:
        yield Stage(
            SEARCH, multitargeted(epsilon, norm, effort=effort), standing().rows, uneven=True
        )
        # Only in L∞ is a projection onto the ball exact inside the pixel box.
        if not trusted or norm != LINF.name:
            yield Stage(NEAREST, nearest, close() if trusted else standing().rows)
    if not has_square:
        # Noise defeats Square, but many small steps average it out.
        slow = pgd(epsilon, norm, steps=500 * effort, step_size=epsilon / 25)
        yield Stage("slow PGD", slow, standing().rows)
        return

    if trusted:
        resumed = {"black_box": True, "resumes": True, "uneven": True}
        before, sample = standing().left, _sample(standing())
        yield Stage("Square, trial", squares(TRIAL_QUERIES, 0.1), sample, **resumed)
        rows, left = standing()
        gains = np.where(sample, before - left, 0)
        if np.median(gains[sample]) < TYPICAL_GAIN and gains.max() < LARGE_GAIN:
            promising = rows & sample & (left <= PROMISING * gains)
            yield Stage("Square, resumed", squares(PROMISING_QUERIES, 0.05), promising, **resumed)
            return
    yield Stage("Square", squares(SHORT_QUERIES, 0.4), standing().rows, black_box=True)
    if costly:
        yield Stage("short APGD", apgd(epsilon, norm, steps=5 * effort), standing().rows)
    yield Stage("Square, resumed", squares(LONG_QUERIES, 0.1), close(), True, resumes=True)
    if costly:
        yield Stage(NEAREST, nearest, close())


def _sample(standing: Standing) -> Mask:
    """The closest of the standing images, and a few from the whole range."""
    rows = np.flatnonzero(standing.rows)
    rows = rows[np.argsort(standing.left[rows], kind="stable")]
    closest = max(TRIED, math.ceil(len(rows) / TRIED_ONE_IN) - 1)
    sample = np.zeros_like(standing.rows)
    sample[rows[:closest]] = True
    sample[rows[np.linspace(0, len(rows) - 1, TRIED + 1).astype(int)]] = True
    return sample
