"""Which attacks `evaluate` runs for one ε, and in what order: the cheapest first."""

from typing import NamedTuple

import numpy as np

from jaxtilt.attacks import Attack, apgd, minimum_norm, pgd, square
from jaxtilt.attacks.methods.minimum_norm.constants import MOST_EFFORT
from jaxtilt.attacks.methods.square import SQUARE_NORMS
from jaxtilt.norms import ConvexNorm, as_norm

NEAREST = "minimum norm"


class Stage(NamedTuple):
    """One attack of the cascade.

    Attributes:
        only_close: leave out the images on which no attack so far, white box or black, has closed
            half of the margin (a smaller share at a higher effort).
        resumes: start from the closest point so far.
    """

    name: str
    method: Attack
    black_box: bool = False
    only_close: bool = False
    resumes: bool = False


def plan(norm: str, epsilon: np.ndarray, effort: int, *, random: bool, costly: bool) -> list[Stage]:
    """The cascade for a model that may be `random`, or whose gradients are `costly` estimates."""
    nearest = Stage(NEAREST, minimum_norm(norm, effort=effort))
    if not isinstance(as_norm(norm), ConvexNorm):
        thorough = minimum_norm(norm, effort=min(10 * effort, MOST_EFFORT))
        return [nearest if costly else Stage(NEAREST, thorough)]
    opening = [
        Stage("APGD", apgd(epsilon, norm, restarts=effort)),
        nearest,
        Stage("short targeted APGD", apgd(epsilon, norm, steps=10 * effort, loss="dlr")),
    ]
    if random or norm not in SQUARE_NORMS:
        # Noise defeats Square, but many small steps average it out.
        slow = pgd(epsilon, norm, steps=500 * effort, step_size=epsilon / 25)
        return [nearest] if costly else [*opening, Stage("slow PGD", slow)]

    short = Stage("Square", square(epsilon, norm, steps=512 * effort, area=0.4), black_box=True)
    # Square's last point is a trial, which differs little from its best once the squares are small.
    long = square(epsilon, norm, steps=4000 * effort, area=0.1)
    resumed = Stage("Square, resumed", long, black_box=True, only_close=True, resumes=True)
    if costly:
        brief = apgd(epsilon, norm, steps=5 * effort)
        return [short, Stage("short APGD", brief), resumed, nearest._replace(only_close=True)]
    targeted = apgd(epsilon, norm, steps=50, loss="dlr", restarts=2 * effort - 1)
    return [*opening, short, Stage("targeted APGD", targeted, only_close=True), resumed]
