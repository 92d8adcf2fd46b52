"""Confidence intervals, as columns of a row."""

import math
from collections.abc import Callable, Iterable, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

RESAMPLES = 1000
NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)


def with_interval(
    name: str, statistic: Callable[..., np.ndarray], *samples: np.ndarray, seed: int
) -> dict[str, float]:
    """A statistic and its 95% percentile interval: `name`, `name_low` and `name_high`.

    The samples have one entry per image and are resampled together, so a comparison of two models
    is paired. Infinite entries are kept. `statistic` must reduce the axis that it is given.

    >>> with_interval("mean", np.mean, np.ones(5), seed=0)
    {'mean': 1.0, 'mean_low': 1.0, 'mean_high': 1.0}
    """
    random, count = np.random.default_rng(seed), len(samples[0])
    draws = (random.integers(count, size=(RESAMPLES // 20, count)) for _ in range(20))
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*samples, axis=-1)
        values = [statistic(*(sample[draw] for sample in samples), axis=-1) for draw in draws]
    # Without interpolation, which would turn a pair of infinite values into NaN.
    low, high = np.quantile(values, [0.025, 0.975], method="inverted_cdf")
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}


def with_share_intervals(rows: Iterable[Mapping[str, Any]], **images: int) -> list[dict[str, Any]]:
    """The rows, with Wilson's 95% interval for each named column: a share of that many images.

    Unlike the bootstrap's, it needs no results for each image, and has a width at 0% and 100%.

    >>> (row,) = with_share_intervals([{"accuracy": 0.9}], accuracy=100)
    >>> round(row["accuracy_low"], 4), round(row["accuracy_high"], 4)
    (0.8256, 0.9448)
    """

    def bounds(name: str, share: float) -> dict[str, float]:
        pull = NORMAL_QUANTILE**2 / images[name]
        middle = (share + pull / 2) / (1 + pull)
        half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
        return {f"{name}_low": max(middle - half, 0), f"{name}_high": min(middle + half, 1)}

    widened = [dict(row) for row in rows]
    for row in widened:
        for name in images:
            if row.get(name) is not None:
                row |= bounds(name, float(row[name]))
    return widened
