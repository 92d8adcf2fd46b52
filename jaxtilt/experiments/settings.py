"""Settings that every experiment shares, and checks for their values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of every experiment's `Config`.

    Attributes:
      experiment: the module to run: one in `jaxtilt.experiments`, or your own by its dotted name.
      seed: the source of all randomness.
      out: the output folder. The command writes it, from the experiment's `Result`.
      distributed: true to join other hosts, or the keywords of `jax.distributed.initialize`.
    """

    experiment: str
    seed: int
    out: str
    distributed: dict[str, Any] | bool = False

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**32 - 1)


def require_range(
    key: str, values: float | Sequence[float], low: float = -math.inf, high: float = math.inf
) -> None:
    """Refuses a setting unless it is one or more finite numbers in `[low, high]`."""
    values = values if isinstance(values, Sequence) else [values]
    if not values:
        raise ValueError(f"{key} needs at least one value.")
    for value in values:
        if not math.isfinite(value):
            raise ValueError(f"{key} must be finite; got {value}.")
        if not low <= value <= high:
            bound = f"at least {low}" if value < low else f"at most {high}"
            raise ValueError(f"{key} must be {bound}; got {value}.")
