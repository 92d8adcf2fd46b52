"""Rows as people read them: in the terminal, on the page and in LaTeX."""

import math
from collections.abc import Sequence

from jaxtilt.report.result import Result
from jaxtilt.report.rows import FAILED_SEARCHES, SEEDS, Row, as_label, main_columns, name_of, plain


def number(value: float, digits: int = 3) -> str:
    """A few significant digits, with large numbers written out.

    >>> number(0.067123), number(1234.5), number(40.0), number(float("inf"))
    ('0.0671', '1234', '40', 'inf')
    """
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e7 else f"{value:.{digits}g}"


def heading(result: Result) -> list[str]:
    """The columns to show. The count of failed searches is left out where there was none."""
    failed = any(row.get(FAILED_SEARCHES) for row in result.rows)
    return [name for name in main_columns(result.rows) if failed or name != FAILED_SEARCHES]


def cells(result: Result, names: Sequence[str] | None = None) -> tuple[list[str], list[list[str]]]:
    """The table's heading and body, with percentages, deviations and intervals."""
    names = heading(result) if names is None else list(names)
    return names, [[_cell(result, row, name) for name in names] for row in result.rows]


def notes(result: Result) -> list[str]:
    """Sentences to stand under the table: how to read it, and what failed."""
    sentences = []
    if any(row.get(SEEDS, 1) > 1 for row in result.rows):
        sentences.append(
            "Each value is a mean ± the sample deviation over seeds. Brackets hold a 95% interval "
            "over images, averaged over seeds."
        )
    if failed := sum(plain(row.get(FAILED_SEARCHES) or 0) for row in result.rows):
        searches = "1 search" if failed == 1 else f"{failed} searches"
        sentences.append(f"{searches} found no adversarial image; see {FAILED_SEARCHES}.")
    for failure in result.failures:
        settings = name_of(failure.settings, failure.settings)
        sentences.append(f"Job {failure.job} ({settings}) failed: {failure.error}")
    return sentences


def _cell(result: Result, row: Row, name: str) -> str:
    def text(key: str) -> str:
        value = plain(row.get(key))
        if value is None:
            return ""
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, int | float):
            return str(value)
        if name in result.percent and math.isfinite(value):
            return f"{value:.2%}"
        return as_label(value) if name in result.labels or isinstance(value, int) else number(value)

    parts = [text(name)]
    if SEEDS in row and (spread := row.get(f"{name}_sd")) is not None:
        parts.append(
            f"± {100 * spread:.2f}" if name in result.percent else f"± {number(spread, 2)}"
        )
    low, high = text(f"{name}_low"), text(f"{name}_high")
    if low and high:
        parts.append(f"[{low}, {high}]")
    if (failed := row.get(f"{name}_failed")) and row.get(SEEDS, 1) > 1:
        parts.append(f"(no finite value in {failed} of {row[SEEDS]} seeds)")
    return " ".join(parts)
