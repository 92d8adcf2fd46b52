"""results.json and results.csv."""

import csv
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtilt.report.result import Result, Row
from jaxtilt.report.table import columns, plain

FORMAT = 1
RESULTS = "results.json"
_NOT_FINITE = ("inf", "-inf", "nan")


def write_json(
    path: Path, result: Result, provenance: Mapping[str, object], files: list[str]
) -> None:
    """Writes strict JSON, which has no infinity: such numbers become "inf", "-inf" or "nan"."""
    document = {
        "format": FORMAT,
        **provenance,
        "title": result.title,
        "summary": result.summary,
        "threat_model": result.threat_model,
        "reused": result.reused,
        "rows": result.rows,
        "columns": {
            name: getattr(result, name) for name in ("labels", "metrics", "percent", "glossary")
        },
        "published": [dataclasses.asdict(item) for item in result.published],
        "files": files,
    }
    text = json.dumps(_strict(document), indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def read(path: Path) -> dict[str, Any]:
    """Reads a results.json, with the rows' infinite numbers as floats again."""
    document: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    labels = document["columns"]["labels"]
    for row in document["rows"]:
        row |= {k: float(v) for k, v in row.items() if v in _NOT_FINITE and k not in labels}
    return document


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
