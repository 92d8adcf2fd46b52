"""Rows as data: the columns that have a fixed meaning, and how to group by others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Row = Mapping[str, Any]
"""A flat record of text, numbers (NumPy and JAX scalars too), booleans and None."""

SEED = "seed"
SEEDS = "seeds"
FAILED_JOBS = "failed_jobs"
FAILED_SEARCHES = "failed_searches"
# Where attacks follow one another, the row that includes them all has this label.
ATTACK, ALL = "attack", "all"
# A setting that is switched off, as the command line writes it.
NULL = "null"
# A column `x_low` is shown within the cell of `x`, and in a summary so are `x_sd` and `x_failed`.
BOUNDS = ("low", "high")
ENDINGS = ("sd", *BOUNDS, "failed")


def plain(value: object) -> Any:
    """A Python value in place of a NumPy or JAX scalar."""
    return np.asarray(value).item() if hasattr(value, "dtype") else value


def is_number(value: object) -> bool:
    """Whether a plain value is a number. A boolean is not."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def union(lists: Iterable[Iterable[str]]) -> list[str]:
    """Every name, in order of first appearance."""
    return list(dict.fromkeys(name for names in lists for name in names))


def columns(rows: Sequence[Row]) -> list[str]:
    """Every column that any row has. A deviation or an interval follows its own column."""
    names = union(rows)
    wholes = ([name, *(f"{name}_{end}" for end in ENDINGS)] for name in main_columns(rows))
    ordered = union(sorted(set(whole) & set(names), key=whole.index) for whole in wholes)
    return union([ordered, names])


def main_columns(rows: Sequence[Row]) -> list[str]:
    """The columns that are not part of another.

    >>> main_columns([{"l2": 1, "l2_low": 0.1, "too_high": True}])
    ['l2', 'too_high']
    """
    names = union(rows)
    endings = ENDINGS if SEEDS in names else BOUNDS
    parts = {f"{name}_{end}" for name in names for end in endings}
    return [name for name in names if name not in parts]


def final(rows: Sequence[Row]) -> list[Row]:
    """The rows, less those of single attacks if there are rows for all attacks together."""
    has_totals = any(row.get(ATTACK) == ALL for row in rows)
    return [row for row in rows if not has_totals or row.get(ATTACK) in (ALL, None)]


def values_of(row: Row, keys: Iterable[str]) -> tuple[Any, ...]:
    """Some of a row's values, with None for those that it lacks."""
    return tuple(row.get(key) for key in keys)


def grouped(rows: Iterable[Row], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    """The rows, by their values of `keys`, in order of first appearance."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(values_of(row, keys), []).append(row)
    return groups


def varying(rows: Sequence[Row], keys: Iterable[str]) -> list[str]:
    """The keys in which the rows differ."""
    return [key for key in keys if len(grouped(rows, [key])) > 1]


def telling(rows: Sequence[Row], keys: Iterable[str]) -> list[str]:
    """The keys that tell rows apart, less those that only ever change with earlier ones.

    >>> telling([{"name": "mlp", "depth": 2}, {"name": "wrn", "depth": 16}], ["name", "depth"])
    ['name']
    """
    kept: list[str] = []
    for key in keys:
        if len(grouped(rows, [*kept, key])) > len(grouped(rows, kept)):
            kept.append(key)
    return kept


def is_list(value: object) -> bool:
    """Whether a setting's value is a list, which a row holds as text."""
    return isinstance(value, str) and value.startswith("[")


def name_of(row: Row, keys: Iterable[str]) -> str:
    """A row's values, for a legend. A name speaks for itself, and the rest get their keys.

    >>> name_of({"model": "tilted", "k": 40.0, "d": None}, ["model", "k", "d"])
    'tilted, k=40'
    """

    def part(key: str, value: object) -> str:
        is_name = isinstance(value, str) and value != NULL and not is_list(value)
        return as_label(value) if is_name else f"{key}={as_label(value)}"

    return ", ".join(part(key, row[key]) for key in keys if row.get(key) is not None)


def as_label(value: object) -> str:
    """A label's value as text."""
    return f"{value:g}" if isinstance(value, float) else str(value)
