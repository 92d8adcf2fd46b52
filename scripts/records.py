"""Measurements as a JSON list, written one by one so that an interrupted run keeps them."""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def read(path: Path) -> list[Record]:
    return json.loads(path.read_text("utf-8")) if path.exists() else []


def add(path: Path | None, record: Record) -> None:
    """Append to the file, if there is one. Only one writer may do so at a time."""
    if path is not None:
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps([*read(path), record]), "utf-8")
        draft.replace(path)
