"""Which row of a table of labels is its header, and which columns hold what."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxtilt.data.own.file_names import FileNames, has_suffix, whole_number
from jaxtilt.data.own.table import Row

# Headings, once they are in lower case and without spaces or punctuation.
_FILE = re.compile(r"(image|img|photo|picture|file|path|fname)+s?(name|id)?")
_LABEL = re.compile(
    r"(true|gt|groundtruth|correct|image|imagenet)?(label|class|category|classlabel|target|y)"
    r"(e?s)?(id|index|idx|number|num|no|name)?|groundtruth"
)
_SPLIT = re.compile(r"split|set|subset|usage|partition|dataset")


class Columns(NamedTuple):
    """The header, if there is one, and the positions of the columns."""

    header: Row | None
    file: int
    label: int
    split: int | None


def find_columns(
    rows: Sequence[Row], names: FileNames, file: str | int | None, label: str | int | None
) -> Columns:
    """The columns that `file` and `label` choose, by heading or by number from 1.

    Otherwise that of the files is known by the pictures that it names, and that of the labels by
    its heading, or as the only one left.
    """
    named = _named_pictures(rows, names)
    first = min(min(pictures) for pictures in named.values())
    header = _header(rows[:first], [choice for choice in (file, label) if isinstance(choice, str)])
    width = max(len(row.cells) for row in rows)
    if file is None:
        files = _file_column(rows, header, named)
    else:
        files = _chosen("file_column", file, header, width)
    if files not in named:
        raise ValueError(f"{_titles([files], header)} names no picture in the folder")
    entries = [rows[place] for place in named[files]]
    others = [
        column
        for column in range(width)
        if column != files and any(row.cell(column) for row in entries)
    ]
    if label is None:
        labels = _label_column(entries, header, others)
    else:
        labels = _chosen("label_column", label, header, width)
    if labels == files:
        raise ValueError(f"{_titles([files], header)} cannot hold both file names and labels")
    splits = [column for column in _headed(_SPLIT, others, header) if column != labels]
    return Columns(header, files, labels, splits[0] if splits else None)


def _named_pictures(rows: Sequence[Row], names: FileNames) -> dict[int, dict[int, int]]:
    """For each column that names any pictures, the picture that each place in `rows` names."""
    named: dict[int, dict[int, int]] = {}
    for place, row in enumerate(rows):
        for column, cell in enumerate(row.cells):
            if found := names.find(cell):
                named.setdefault(column, {})[place] = found[0]
    if not named:
        raise ValueError(
            f"no cell in it names a picture of the folder, such as {names.paths[0]}; each row "
            "needs a file name and a label"
        )
    # A number may name a picture by chance, in a title or as a label. A full name cannot.
    certain = {
        column: pictures
        for column, pictures in named.items()
        if any(has_suffix(rows[place].cell(column)) for place in pictures)
    }
    return certain or named


def _header(above: Sequence[Row], chosen: Sequence[str]) -> Row | None:
    """The row above the entries with the most known headings. Of equals, the last."""
    wanted = set(map(_plain, chosen))

    def known_headings(row: Row) -> int:
        headings = map(_plain, row.cells)
        return sum(
            bool(text in wanted or _FILE.fullmatch(text) or _LABEL.fullmatch(text))
            for text in headings
        )

    wide = [row for row in above if sum(map(bool, row.cells)) > 1 or known_headings(row)]
    return max(reversed(wide), key=known_headings, default=None)


def _file_column(rows: Sequence[Row], header: Row | None, named: dict[int, dict[int, int]]) -> int:
    """Where pictures are numbered, a column of labels or of row numbers names some of them too."""
    counts = {column: len(set(pictures.values())) for column, pictures in named.items()}
    columns = list(named)
    columns = _headed(_FILE, columns, header) or columns
    columns = _narrowed(columns, lambda column: not _headed(_LABEL, [column], header))
    columns = _narrowed(columns, lambda column: counts[column] == max(counts.values()))
    columns = _narrowed(columns, lambda column: counts[column] == len(named[column]))
    if any(named[column] != named[columns[0]] for column in columns):
        raise ValueError(_ambiguous("file names", "file_column", columns, header))
    return columns[0]


def _label_column(entries: Sequence[Row], header: Row | None, others: Sequence[int]) -> int:
    if not others:
        raise ValueError("it has no column of labels beside the file names")
    cells = {column: [row.cell(column) for row in entries] for column in others}
    numbers = {column: [whole_number(cell) for cell in cells[column]] for column in others}
    columns = _headed(_LABEL, others, header)
    if not columns:
        columns = _narrowed(others, lambda column: not _headed(_SPLIT, [column], header))
        columns = _narrowed(columns, lambda column: not _counts_rows(numbers[column]))
    else:
        # The same classes may be given both by number and by name. Not every model has names.
        numeric = [column for column in columns if None not in numbers[column]]
        if len(numeric) == 1 and all(_determines(cells[numeric[0]], cells[c]) for c in columns):
            return numeric[0]
    if any(cells[column] != cells[columns[0]] for column in columns):
        raise ValueError(_ambiguous("labels", "label_column", columns, header))
    return columns[0]


def _chosen(setting: str, choice: str | int, header: Row | None, width: int) -> int:
    headings = header.cells if header else []
    if isinstance(choice, str):
        found = [column for column, text in enumerate(headings) if text == choice]
        found = found or [
            column for column, text in enumerate(headings) if _plain(text) == _plain(choice)
        ]
    else:
        found = [choice - 1] if 1 <= choice <= width else []
    if len(found) != 1:
        raise ValueError(
            f"{setting} is {choice!r}, which is not exactly one of its columns: "
            f"{_titles(range(width), header)}"
        )
    return found[0]


def _headed(pattern: re.Pattern[str], columns: Sequence[int], header: Row | None) -> list[int]:
    return [
        column for column in columns if header and pattern.fullmatch(_plain(header.cell(column)))
    ]


def _narrowed(columns: Sequence[int], is_likely: Callable[[int], bool]) -> list[int]:
    """The likely columns, or all if none is."""
    return list(filter(is_likely, columns)) or list(columns)


def _counts_rows(numbers: Sequence[int | None]) -> bool:
    return any(list(numbers) == list(range(start, start + len(numbers))) for start in (0, 1))


def _determines(first: Sequence[str], second: Sequence[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first))


def _plain(heading: str) -> str:
    without_remarks = re.sub(r"\(.*\)|\[.*\]", "", unicodedata.normalize("NFKC", heading))
    return re.sub(r"[\W_]+", "", without_remarks.casefold())


def _ambiguous(content: str, setting: str, columns: Sequence[int], header: Row | None) -> str:
    return (
        f"the columns are ambiguous: the {content} could be in {_titles(columns, header, ' or ')}. "
        f"Choose one by its heading or number, as with data.{setting}={columns[0] + 1}"
    )


def _titles(columns: Sequence[int], header: Row | None, joint: str = ", ") -> str:
    headings = [header.cell(column) if header else "" for column in columns]
    return joint.join(
        f"column {column + 1}" + (f" ({heading!r})" if heading else "")
        for column, heading in zip(columns, headings, strict=True)
    )
