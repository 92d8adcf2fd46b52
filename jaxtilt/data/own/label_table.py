"""The labels of a folder's pictures, from a table with one row for each."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtilt.data.dataset import spelling
from jaxtilt.data.errors import reading
from jaxtilt.data.own.columns import Columns, find_columns
from jaxtilt.data.own.file_names import FileNames, has_suffix, whole_number
from jaxtilt.data.own.table import Row, read_rows
from jaxtilt.data.split_names import TESTING, TRAINING, mentions

# What spreadsheets, R and pandas write for a missing value, and Excel's errors.
_NO_LABEL = re.compile(r"[-?]*|NA|N/A|n/a|NaN|nan|NULL|null|<NA>|#N/A|#[A-Z/0]+[!?]")
_REMARK = re.compile(r"#.*|(grand )?(total|sum|count)\W*", re.IGNORECASE)


class LabelTable(NamedTuple):
    """A table's file, and any columns that the user chose, by heading or by number from 1."""

    path: Path
    file_column: str | int | None = None
    label_column: str | int | None = None


def read_labels(table: LabelTable, pictures: Sequence[Path]) -> list[dict[int, str]]:
    """The labels of the training and of the test pictures, by their positions in `pictures`.

    Pictures with no split count as training pictures. The paths are relative to their folder.
    """
    names = FileNames(pictures)
    with reading(table.path):
        rows = read_rows(table.path, names.find)
        if not rows:
            raise ValueError("it is empty")
        columns = find_columns(rows, names, table.file_column, table.label_column)
        entries = _entries(rows, columns, names)
        labels = _labels(entries, columns)
    if columns.split is None:
        splits = [path.parts[0] if len(path.parts) > 1 else "" for path in pictures]
    else:
        splits = [row.cell(columns.split) for row in entries]
    return [{place: labels[place] for place in part} for part in _divided(splits, labels)]


def _entries(rows: Sequence[Row], columns: Columns, names: FileNames) -> list[Row]:
    """The one row of each picture."""
    found: dict[int, Row] = {}
    others = []
    for row in rows:
        name = row.cell(columns.file)
        match names.find(name):
            case []:
                others.append(row)
            case [picture] if picture in found:
                raise ValueError(
                    f"{names.paths[picture]} is listed twice, in rows {found[picture].number} and "
                    f"{row.number}"
                )
            case [picture]:
                found[picture] = row
            case several:
                choices = " or ".join(str(names.paths[picture]) for picture in several[:3])
                raise ValueError(f"{name!r} in row {row.number} could be {choices}; write it out")
    entries = [found[picture] for picture in sorted(found)]
    if missing := _missing(others, entries, columns):
        raise ValueError(
            f"{missing[0].cell(columns.file)!r} in row {missing[0].number} is missing from the "
            f"folder{_and_more(missing)}"
        )
    if unlisted := [path for picture, path in enumerate(names.paths) if picture not in found]:
        raise ValueError(
            f"{unlisted[0]} is in the folder but is not listed, so its label is missing"
            f"{_and_more(unlisted)}"
        )
    _check_widths(entries, columns)
    return entries


def _missing(others: Sequence[Row], entries: Sequence[Row], columns: Columns) -> list[Row]:
    """Of the rows that name no picture, those that are no title, header, total or remark."""
    labels = {row.cell(columns.label) for row in entries}
    numbered = all(whole_number(label) is not None for label in labels)
    first = min(row.number for row in entries)
    header = columns.header or Row(0, [])

    def is_entry(row: Row) -> bool:
        name, label = row.cell(columns.file), row.cell(columns.label)
        if has_suffix(name):
            return row.number >= header.number
        if not name or not label or _REMARK.fullmatch(name) or row.number < header.number:
            return False
        if numbered:
            return whole_number(label) is not None
        return label in labels or (row.number > first and row.cells != header.cells)

    return list(filter(is_entry, others))


def _check_widths(entries: Sequence[Row], columns: Columns) -> None:
    """A separator in a cell without quotes moves the cells after it."""
    widths = Counter(len(row.cells) for row in entries)
    usual = len(columns.header.cells) if columns.header else 0
    usual = max(usual, widths.most_common(1)[0][0])
    for row in entries:
        if any(row.cells[usual:]):
            raise ValueError(
                f"row {row.number} has {len(row.cells)} cells, and others have {usual}; put quotes "
                "around a cell that holds the separator"
            )


def _labels(entries: Sequence[Row], columns: Columns) -> list[str]:
    """Each entry's class: a plain number, or the commonest spelling of its name."""
    cells = [row.cell(columns.label) for row in entries]
    numbers = [whole_number(cell) for cell in cells]
    mostly_numbers = 2 * numbers.count(None) < len(numbers)
    for row, cell, number in zip(entries, cells, numbers, strict=True):
        place = f"{row.cell(columns.file)} in row {row.number}"
        if _NO_LABEL.fullmatch(cell):
            raise ValueError(f"{place} has no label")
        if number is None and re.fullmatch(r"-?\d*[.,]\d+", cell):
            raise ValueError(f"{place} has the label {cell!r}; write a plain whole number")
        if number is None and mostly_numbers and not _is_letter(cell):
            raise ValueError(f"{place} has the label {cell!r}, but the others are whole numbers")
    usual: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        usual.setdefault(_class_key(cell), cell)
    return [
        usual[_class_key(cell)] if number is None else str(number)
        for cell, number in zip(cells, numbers, strict=True)
    ]


def _class_key(name: str) -> str:
    """Cat and cat are one class, but the letters A and a are two."""
    return name if _is_letter(name) else spelling(name)


def _is_letter(name: str) -> bool:
    return len(name) == 1 and name.isalpha()


def _divided(splits: Sequence[str], labels: Sequence[str]) -> list[list[int]]:
    """The positions for training and for testing, if every one of `splits` names a split."""
    everything = list(range(len(labels)))
    named = set(splits)
    # A folder called train may hold pictures of trains.
    if list(splits) == list(labels) or not all(mentions(n, TRAINING + TESTING) for n in named):
        return [everything, []]
    train = {name for name in named if mentions(name, TRAINING)}
    tests = ({name for name in named - train if mentions(name, [word])} for word in TESTING)
    test = next(filter(None, tests), set[str]())
    return [[place for place in everything if splits[place] in part] for part in (train, test)]


def _and_more(faults: Sequence[object]) -> str:
    return f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""
