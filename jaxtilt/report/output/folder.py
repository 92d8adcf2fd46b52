"""The output folder: it shows one run, whole, and nothing in it is ever deleted."""

import itertools
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from jaxtilt.report import overview
from jaxtilt.report.output import pictures, records
from jaxtilt.report.result import Result

LOCK = ".jaxtilt.lock"


def check_writable(out: Path) -> None:
    """Refuses, before any work is done, a folder that could not be written. Creates nothing."""
    nearest = next(filter(os.path.lexists, (out.absolute(), *out.absolute().parents)))
    if not nearest.is_dir():
        kind = "file" if nearest.exists() else "broken link"
        raise NotADirectoryError(f"Cannot write to out={out}: {nearest} is a {kind}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write to out={out}: {nearest} is read-only.")


def write(out: Path, result: Result, jobs: Sequence[Path] = ()) -> Path | None:
    """Writes a run's files aside, then moves them into `out` under a lock.

    Args:
      jobs: the finished folders of a sweep's jobs, which move into `out` too.

    Returns:
      The folder under `out/earlier` that now holds the previous run, if there was one.
    """
    from jaxtilt.report.output import page

    result, job_names = overview.completed(result), [job.name for job in jobs]
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=out) as name:
        staging = Path(name)
        for file_name, write_file in result.files.items():
            write_file(staging / file_name)
        pngs = pictures.write(staging, result.figures)
        records.write_csv(staging / "results.csv", result.rows)
        records.write_csv(staging / "summary.csv", result.over_seeds().rows)
        (staging / "summary.tex").write_text(result.to_latex(), encoding="ascii")
        html = page.render(result, pngs, job_names)
        (staging / "report.html").write_text(html, encoding="utf-8")
        records.write(staging, result, job_names)
        entries = [*sorted(staging.iterdir(), key=lambda path: path.name != records.RESULTS), *jobs]
        with FileLock(out / LOCK):
            moved_to = _move_aside(out, {entry.name for entry in entries})
            # results.json lists a run's files, so it comes first and leaves last: however the
            # process dies, the next run can tell which files to move.
            for entry in entries:
                entry.rename(out / entry.name)
    return moved_to


def _move_aside(out: Path, incoming: set[str]) -> Path | None:
    """Moves the previous run's files, and any other in the way, to `earlier/<number>`."""
    names = incoming | _listed_files(out)
    leaving = [out / name for name in names if os.path.lexists(out / name)]
    if not leaving:
        return None
    archive = _archive(out, names)
    candidates = (archive / str(number) for number in itertools.count(1))
    earlier = next(path for path in candidates if not os.path.lexists(path))
    earlier.mkdir(parents=True)
    for path in sorted(leaving, key=lambda path: path.name == records.RESULTS):
        path.rename(earlier / path.name)
    return earlier


def _archive(out: Path, leaving: set[str]) -> Path:
    """`out/earlier` or, if something else has that name, `out/earlier-2` and so on."""

    def usable(path: Path) -> bool:
        ours = path.is_dir() and not path.is_symlink() and os.access(path, os.W_OK | os.X_OK)
        return path.name not in leaving and (ours or not os.path.lexists(path))

    names = itertools.chain(["earlier"], (f"earlier-{number}" for number in itertools.count(2)))
    return next(filter(usable, (out / name for name in names)))


def _listed_files(out: Path) -> set[str]:
    """The files of the run in `out`. A missing or foreign results.json lists none."""
    try:
        document = json.loads((out / records.RESULTS).read_bytes())
        listed = set(document["files"]) if "jaxtilt" in document["versions"] else set()
        return listed & {path.name for path in out.iterdir()}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
