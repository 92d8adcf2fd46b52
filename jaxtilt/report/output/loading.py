"""Opens a finished run or sweep, whichever version of jaxtilt wrote it."""

import dataclasses
import json
import os
import shutil
import warnings
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxtilt.report import sweep
from jaxtilt.report.output import arrays
from jaxtilt.report.output.records import COLUMNS, FIGURES, FORMAT, PER_IMAGE, RESULTS, TEXTS
from jaxtilt.report.result import Failure, Published, Result
from jaxtilt.report.rows import Row

_NOT_FINITE = ("inf", "-inf", "nan")
# The keys of results.json that are not provenance.
_OF_RESULT = {*TEXTS, "format", "reused", "rows", "columns", "published", "quantities"}
_OF_RESULT |= {"failures", "jobs", "files", "figures"}
# In format 1, only `evaluate` kept results for each image, in one file with its images.
_ADVERSARIAL = "adversarial.npz"
_HINTS = 5


def load_results(path: str | os.PathLike[str]) -> Result:
    """Opens a finished run or sweep. It runs nothing, and unpickles nothing.

    The keys of results.json are:

    - ``format``, ``versions``, ``device``, ``seconds``: 2, and what ran where and for how long.
    - ``experiment``, ``overrides``, ``config``: what was typed, and every setting.
    - ``data_fingerprint``, ``training_fingerprint``, ``inputs``: hashes of the test split, the
      training split and each file given.
    - ``title``, ``summary``, ``threat_model``: the report's text.
    - ``rows``, ``columns``: the table, and what its columns mean. Shares are fractions, and
      infinity is ``"inf"``.
    - ``published``: the source's figures, where the settings match.
    - ``jobs``, ``failures``: a sweep's finished jobs, and the others with their errors.
    - ``figures``: what each figure shows. Its arrays are in figures.npz.
    - ``reused``, ``files``: what came from the cache, and what was written.

    Args:
      path: the run's folder, or a file in it such as results.json.

    Returns:
      The run's `Result`, with its provenance, the data of its figures, its results for each image
      and, for a sweep, its jobs. Version 0.1.0 kept its figures only as pictures, in `files`.
    """
    folder = _folder(Path(path).expanduser())
    file = folder / RESULTS
    document = _document(file)
    try:
        return _result(folder, document)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is damaged: {type(error).__name__}: {error}") from None


def _folder(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"There is no run at {path}: it does not exist.")
    if path.is_file() and path.suffix == ".json" and path.name != RESULTS:
        raise ValueError(f"{path} is not a run's {RESULTS}. Give the run's folder.")
    folder = path.parent if path.is_file() else path
    if not (folder / RESULTS).is_file():
        inner = sorted(str(file.parent) for file in folder.glob(f"*/{RESULTS}"))
        hint = f" Runs inside it include {', '.join(inner[:_HINTS])}." if inner else ""
        raise FileNotFoundError(f"{folder} holds no finished run: it has no {RESULTS}.{hint}")
    return folder


def _document(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is cut short or damaged: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise ValueError(f"{file} was not written by jaxtilt.")
    if document["format"] > FORMAT:
        raise ValueError(f"{file} has format {document['format']}; upgrade jaxtilt to read it.")
    return document


def _result(folder: Path, document: Mapping[str, Any]) -> Result:
    names = {path.name for path in folder.iterdir()}
    listed = [name for name in document["files"] if name in names]
    columns = {name: document["columns"][name] for name in COLUMNS if name in document["columns"]}
    result = Result(
        **{name: document[name] for name in TEXTS},
        **columns,
        rows=[_with_infinities(row, columns["labels"]) for row in document["rows"]],
        published=[Published(**item) for item in document["published"]],
        reused=document["reused"],
        provenance={key: value for key, value in document.items() if key not in _OF_RESULT},
        files={n: partial(shutil.copyfile, folder / n) for n in listed if (folder / n).is_file()},
        folder=folder,
    )
    if document["format"] == 1:
        return _from_format_1(result, folder)

    lost = [
        name for name in (FIGURES, PER_IMAGE) if name in document["files"] and name not in names
    ]
    _warn_of(folder, lost)
    drawn = arrays.read(folder / FIGURES) if FIGURES in listed else {}
    return dataclasses.replace(
        result,
        quantities=document["quantities"],
        failures=[Failure(**item) for item in document["failures"]],
        figures=[] if FIGURES in lost else arrays.decoded(document["figures"], drawn),
        per_image=arrays.read(folder / PER_IMAGE) if PER_IMAGE in listed else {},
        jobs=_jobs(folder, document["jobs"]),
    )


def _from_format_1(result: Result, folder: Path) -> Result:
    """Format 1 does not say which keys were swept, or which of its files are jobs."""
    overrides = result.provenance["overrides"]
    if overrides[:1] != ["-m"]:
        per_image: dict[str, np.ndarray] = {}
        if _ADVERSARIAL in result.files:
            per_image = arrays.read(folder / _ADVERSARIAL, skipped_ending="images")
        return dataclasses.replace(result, per_image=per_image)

    typed = {override.lstrip("+").partition("=")[0] for override in overrides}
    swept = [label for label in dict.fromkeys(result.labels) if label in typed]
    names = list(result.provenance["config"])
    jobs = _jobs(folder, names)
    if len(jobs) < len(names):
        return dataclasses.replace(result, swept=swept, jobs=jobs)
    # Joined again, since format 1 lost a swept `model` to the rows' own column of that name.
    whole = sweep.combine(jobs, swept)
    return dataclasses.replace(
        result,
        rows=whole.rows,
        labels=whole.labels,
        swept=whole.swept,
        figures=whole.figures,
        jobs=jobs,
    )


def _jobs(folder: Path, names: Collection[str]) -> dict[str, Result]:
    present = {file.parent.name for file in folder.glob(f"*/{RESULTS}")} if names else set()
    _warn_of(folder, [f"job {name}" for name in names if name not in present])
    return {name: load_results(folder / name) for name in names if name in present}


def _warn_of(folder: Path, lost: Collection[str]) -> None:
    if lost:
        warnings.warn(f"{folder} has lost {', '.join(lost)}, and opens without.", stacklevel=2)


def _with_infinities(row: Row, labels: Collection[str]) -> Row:
    numbers = {k: float(v) for k, v in row.items() if v in _NOT_FINITE and k not in labels}
    return {**row, **numbers}
