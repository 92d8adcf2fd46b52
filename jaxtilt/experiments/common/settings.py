"""Settings that every experiment shares, and checks for those that are lists."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from jaxtilt.checks import integer


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of every experiment's `Config`.

    Attributes:
      experiment: the module to run: one in `jaxtilt.experiments`, or your own by its dotted name.
      seed: the source of all randomness.
      out: the output folder. The command writes it, from the experiment's `Result`.
      distributed: true to join other hosts, or the keywords of `jax.distributed.initialize`.
      tensorboard: a folder for the curves of whatever is trained.
    """

    experiment: str
    seed: int
    out: str
    distributed: dict[str, Any] | bool = False
    tensorboard: str | None = None

    def __post_init__(self) -> None:
        integer("seed", self.seed, 0, 2**32 - 1)


def each(check: Callable[..., object], key: str, values: Sequence[object], *bounds: object) -> None:
    """Refuses an empty list, and any value in it that fails a check from `jaxtilt.checks`.

    >>> each(integer, "tilt.d", (4, 32), 0)
    """
    _filled(key, values)
    for value in values:
        check(key, value, *bounds)


def distinct(key: str, values: Sequence[Hashable]) -> None:
    """Refuses a list that is empty or repeats a value."""
    _filled(key, values)
    if len(set(values)) < len(values):
        raise ValueError(f"{key} must list its values each once; got {list(values)}.")


def fraction(key: str, value: float | str) -> float:
    """A setting that is a number, or a fraction as text.

    >>> fraction("epsilon", "1/4")
    0.25
    """
    try:
        return float(Fraction(value) if isinstance(value, str) else value)
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError(f"{key} takes numbers, or fractions such as 8/255; got {value}.") from None


def _filled(key: str, values: Sequence[Hashable]) -> None:
    if not values:
        raise ValueError(f"{key} needs at least one value.")
