"""A sweep's jobs and its end, whoever runs them: a launcher of Hydra's, or `jaxtilt.run`.

Jobs write into a hidden folder under `out`. When each has finished or failed, they and the combined
report replace what `out` held. A sweep that is stopped leaves the folder for the next to copy from.
"""

import contextlib
import dataclasses
import json
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock
import jax

from jaxtilt import store
from jaxtilt.cli import finished, inputs
from jaxtilt.cli.errors import FailedJobsError, cause, wants_traceback
from jaxtilt.cli.job import Job
from jaxtilt.core.devices import from_first_process
from jaxtilt.report import Failure, Result, load_results
from jaxtilt.report.output import folder
from jaxtilt.report.sweep import combine
from jaxtilt.training import OnEpoch

STAGING = ".sweep-"
ONE_OUT = "All jobs of a sweep share one `out`; each gets a subfolder."
TRACEBACK, _FAILURE, _LOCK = "error.txt", ".failure.json", ".lock"


@contextlib.contextmanager
def claimed(staging: Path) -> Iterator[None]:
    """Marks a sweep's hidden folder as in use, so that no other sweep clears it away."""
    staging.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(staging / _LOCK):
            yield
    finally:
        # On Windows and NFS, `finish` cannot delete a lock that is held.
        if not any(staging.glob("[!.]*")):
            shutil.rmtree(staging, ignore_errors=True)


def run_job(job: Job, on_epoch: OnEpoch | None = None) -> Exception | None:
    """Runs a job that is `Job.at` its own folder, unless it has finished before.

    Returns:
        Its error, which is also recorded in its folder.
    """
    try:
        _run_or_copy(job, on_epoch)
    except Exception as error:
        if jax.process_count() > 1:
            raise  # The other hosts cannot know, and would wait for this one.
        _record(job, error)
        return error
    return None


def finish(
    staging: Path,
    overrides: Sequence[str],
    swept: Sequence[str],
    deliver: Callable[[Path, Result, Sequence[Path]], object],
) -> None:
    """Combines the jobs in a sweep's hidden folder, and moves them to the folder above it.

    Raises:
        FailedJobsError: afterwards, if any job failed.
    """
    out = staging.parent
    folders = sorted(staging.glob("[!.]*/"), key=lambda path: (len(path.name), path.name))
    failed = [path for path in folders if (path / _FAILURE).exists()]
    failures = [Failure(**json.loads((path / _FAILURE).read_bytes())) for path in failed]
    done = [path for path in folders if path not in failed and (path / "results.json").exists()]
    keys = {finished.receipt_in(path).get("key") for path in done} - {None}
    if done:
        jobs = {path.name: load_results(path) for path in done}
        deliver(out, combine(jobs, swept, failures), [*done, *failed])
        for other in [path for root in _roots(out, overrides) for path in _stagings(root)]:
            if other != staging:
                _clear(other, keys, same_out=other.parent == out)
    shutil.rmtree(staging, ignore_errors=True)
    if failures:
        lines = "".join(f"\n  job {failure.job}: {failure.error}" for failure in failures)
        kept = f" The rest are in {out}; run the sweep again to retry only these." if done else ""
        count = f"{len(failures)} of {len(failures) + len(done)}"
        raise FailedJobsError(f"{count} jobs failed.{kept}{lines}")


def _run_or_copy(job: Job, on_epoch: OnEpoch | None) -> None:
    key, read = finished.job_key(job), inputs.states(job.config)
    first = jax.process_index() == 0
    earlier = finished.find(_earlier_jobs(job), key, read) if key and first else None
    if earlier is not None:
        shutil.copytree(earlier, job.out, dirs_exist_ok=True)
        print(f"Job {job.out.name} is skipped: it had finished, in {earlier}.", file=sys.stderr)
    if from_first_process(b"" if earlier is None else b"copied"):
        return
    job.run(folder.write, on_epoch)
    if key and first:
        # A public data set may only just have been downloaded.
        finished.sign(job.out, key, inputs.states(job.config) | read)


def _record(job: Job, error: Exception) -> None:
    message = f"{type(error).__name__}: {cause(error)}"
    failure = Failure(job=job.out.name, overrides=job.overrides, error=message)
    details = "".join(traceback.format_exception(error))
    shown = details if wants_traceback() else failure.error
    print(f"Job {failure.job} failed, and the sweep goes on. {shown}", file=sys.stderr)
    shutil.rmtree(job.out, ignore_errors=True)  # It may have written part of its result.
    store.write_atomically(job.out / TRACEBACK, details.encode(errors="backslashreplace"))
    store.write_atomically(job.out / _FAILURE, json.dumps(dataclasses.asdict(failure)).encode())


def _earlier_jobs(job: Job) -> Iterator[Path]:
    """The folders that may hold this job's result.

    A sweep that ended well is copied from only if `out` names it, and only for a bundled
    experiment: the user's own may read files that no setting names.
    """
    staging = job.out.parent
    for root in _roots(staging.parent, job.overrides):
        stopped = [path for path in _stagings(root) if path != staging]
        for path in stopped:
            yield from path.glob("[!.]*")
        named = root == staging.parent and "." not in job.config.experiment
        if named or stopped or any(root.glob(f"*/{_FAILURE}")):
            yield from root.glob("[!.]*")


def _roots(out: Path, overrides: Sequence[str]) -> list[Path]:
    """Without `out`, every start has a new folder, beside those of the earlier ones."""
    given = any(override.startswith("out=") for override in overrides)
    return [out] if given else sorted(out.parent.glob("*/"), reverse=True)


def _stagings(root: Path) -> list[Path]:
    return sorted(root.glob(f"{STAGING}*/"), reverse=True)


def _clear(staging: Path, delivered: set[object], same_out: bool) -> None:
    """Deletes a stopped sweep's hidden folder, if every job that finished there is delivered."""
    keys = {finished.receipt_in(path.parent).get("key") for path in staging.glob("*/results.json")}
    with contextlib.suppress(filelock.Timeout, OSError):
        with filelock.FileLock(staging / _LOCK, blocking=False):
            if not keys <= delivered or not (keys or same_out):
                return
        shutil.rmtree(staging)
        staging.parent.rmdir()  # Only if that was all that it held.
