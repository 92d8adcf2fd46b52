"""Finished runs and sweeps in one table and one set of figures. Nothing is run again."""

import dataclasses
import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxtilt.experiments.common.settings import Settings
from jaxtilt.experiments.figures.evaluate import stored_curves
from jaxtilt.report import Result, load_results
from jaxtilt.report.comparison import compare
from jaxtilt.report.output.records import RESULTS
from jaxtilt.report.rows import ALL, ATTACK, grouped


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """`runs` are the folders of runs or sweeps, or patterns such as `runs/k*`."""

    runs: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.runs:
            raise ValueError("Name the runs to compare, as in runs=[runs/a,runs/b].")


def run(config: Config) -> Result:
    """Open the runs and join them."""
    out, found = Path(config.out).expanduser().resolve(), dict[Path, Result]()
    for path in (path for typed in config.runs for path in _matches(typed, out)):
        result = load_results(path)
        found.setdefault(Path(result.folder or path).resolve(), result)
    if out in found:
        raise ValueError(f"out={config.out} is one of the runs, which it would replace.")
    # A job that is named beside its sweep is there already.
    jobs = {folder / name for folder, result in found.items() for name in result.jobs}
    return compare(
        {str(one.folder): _as_today(one) for folder, one in found.items() if folder not in jobs}
    )


def _matches(typed: str, out: Path) -> Iterator[Path]:
    """The path itself or, if there is none, the runs that it matches, other than `out`."""
    path = Path(typed).expanduser()
    pattern = os.fspath(path / RESULTS)
    matches = [] if path.exists() else sorted(map(Path, glob.glob(pattern)))  # noqa: PTH207
    yield from [file.parent for file in matches if file.parent.resolve() != out] or [path]


def _as_today(result: Result) -> Result:
    """In format 1, `evaluate` kept distances but no curves, and had no row for all attacks."""
    if result.jobs:
        jobs = {name: _as_today(job) for name, job in result.jobs.items()}
        return dataclasses.replace(result, jobs=jobs)
    if result.provenance["experiment"] != "evaluate" or result.figures:
        return result
    rows = []
    for stages in grouped(result.rows, ["model", "norm", "epsilon"]).values():
        last = stages[-1]
        rows += stages if last.get(ATTACK) in (ALL, None) else [*stages, {**last, ATTACK: ALL}]
    return dataclasses.replace(result, rows=rows, figures=stored_curves(result.per_image))
