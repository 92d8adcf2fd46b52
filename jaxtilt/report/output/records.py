"""What a run stores of its result: results.json with its arrays, and tables as CSV."""

import csv
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from jaxtilt.report.output import arrays
from jaxtilt.report.result import Result
from jaxtilt.report.rows import Row, columns, plain

FORMAT = 2
RESULTS = "results.json"
FIGURES = "figures.npz"
PER_IMAGE = "per_image.npz"
TEXTS = ("title", "summary", "threat_model")
COLUMNS = ("labels", "swept", "metrics", "percent", "glossary")


def write(folder: Path, result: Result, jobs: Sequence[str] = ()) -> None:
    """Writes the arrays, and then results.json, which lists the folder's files and the `jobs`.

    Strict JSON has no infinity, so such numbers become "inf", "-inf" or "nan".
    """
    drawn: dict[str, ArrayLike] = {}
    figures = arrays.encoded(result.figures, drawn)
    for name, content in ((FIGURES, drawn), (PER_IMAGE, result.per_image)):
        if content:
            arrays.write(folder / name, content)
    document = {
        "format": FORMAT,
        **result.provenance,
        **{name: getattr(result, name) for name in TEXTS},
        "reused": result.reused,
        "rows": result.rows,
        "columns": {name: getattr(result, name) for name in COLUMNS},
        "published": [dataclasses.asdict(item) for item in result.published],
        "quantities": result.quantities,
        "failures": [dataclasses.asdict(failure) for failure in result.failures],
        "jobs": [name for name in jobs if name in result.jobs],
        "files": [RESULTS, *sorted({path.name for path in folder.iterdir()} - {RESULTS}), *jobs],
        "figures": figures,
    }
    text = json.dumps(_strict(document), indent=2, ensure_ascii=False, allow_nan=False)
    (folder / RESULTS).write_text(text + "\n", encoding="utf-8")


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Writes the rows. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    names = columns(rows)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, names))
        writer.writerows([_inert(plain(row.get(name))) for name in names] for row in rows)


def _inert(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _strict(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = plain(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
