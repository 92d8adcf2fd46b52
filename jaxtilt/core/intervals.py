"""Bootstrap confidence intervals, as columns of a row."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 1000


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
