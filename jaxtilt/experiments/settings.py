import math
from collections.abc import Sequence

from jaxtilt.experiments.common.settings import Settings  # noqa: F401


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
