"""Rows as people read them, in the terminal and on the page."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxtilt.report.result import Result, Row


def plain(value: object) -> Any:
    """A Python value in place of a NumPy or JAX scalar."""
    return np.asarray(value).item() if hasattr(value, "dtype") else value


def columns(rows: Sequence[Row]) -> list[str]:
    """Every column that any row has, in order of first appearance."""
    return list(dict.fromkeys(name for row in rows for name in row))


def number(value: float) -> str:
    """Three significant digits, with large numbers written out.

    >>> number(0.067123), number(1234.5), number(40.0), number(float("inf"))
    ('0.0671', '1234', '40', 'inf')
    """
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def cells(result: Result, intervals: bool = True) -> tuple[list[str], list[list[str]]]:
    """The table's heading and body, with percentages and, if wanted, intervals."""
    names = columns(result.rows)
    bounds = {f"{name}_{end}" for name in names for end in ("low", "high")}
    heading = [name for name in names if name not in bounds]
    rows = [{key: row.get(key) for key in (names if intervals else heading)} for row in result.rows]
    return heading, [[_cell(result, row, name) for name in heading] for row in rows]


def _cell(result: Result, row: Row, name: str) -> str:
    def text(key: str) -> str:
        value = plain(row.get(key))
        if value is None:
            return ""
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, str):
            return value
        if name in result.percent and math.isfinite(value):
            return f"{value:.2%}"
        if isinstance(value, int):
            return str(value)
        return f"{value:g}" if name in result.labels else number(value)

    low, high = text(f"{name}_low"), text(f"{name}_high")
    return f"{text(name)} [{low}, {high}]" if low and high else text(name)
