"""The rows of a text table, as a spreadsheet saves it."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Those that Excel saves in, the strictest first.
_SEPARATORS = ",;\t| "
_TRIED_ROWS = 1000  # Enough to choose the separator by.
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


class Row(NamedTuple):
    """A row's number in a spreadsheet, and its cells without the spaces around them."""

    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """The text in a column, which is empty past the row's end."""
        return self.cells[column] if column < len(self.cells) else ""


def read_rows(path: Path, is_expected: Callable[[str], object]) -> list[Row]:
    """The rows that are not empty.

    Unless a ``sep=`` line states it, the separator is the one that gives the most different cells
    for which `is_expected` holds.
    """
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError("it is a workbook; save the sheet as CSV")
    texts = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not texts:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8")
    content = str(min(texts, key=lambda text: _ENCODINGS.index(text.encoding)))
    if stated := re.match(r'"?sep=(.)[^\r\n]*(\r\n?|\n)', content, re.IGNORECASE):
        return list(_rows(content[stated.end() :], stated[1]))

    def expected_cells(separator: str) -> int:
        rows = islice(_rows(content, separator), _TRIED_ROWS)
        cells = {cell for row in rows if len(row.cells) > 1 for cell in row.cells}
        return sum(bool(is_expected(cell)) for cell in cells)

    return list(_rows(content, max(_SEPARATORS, key=expected_cells)))


def _rows(content: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(content, newline="")
    for number, cells in enumerate(
        csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    ):
        row = Row(number, [cell.strip() for cell in cells])
        if any(row.cells):
            yield row
