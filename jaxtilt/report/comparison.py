"""Finished runs side by side: the settings in which they differ, and whether they may be mixed."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxtilt.report.result import Failure, Result
from jaxtilt.report.rows import NULL, SEED, Row, as_label, grouped, union, varying
from jaxtilt.report.sweep import JOB, joined

RUN = "run"
# These say where a run was made, and change nothing that it measures.
_IGNORED = ("experiment", "out", "tensorboard", "distributed", "data.dir")
# These choose the images that are measured on.
_IMAGES = tuple(
    f"data.{key}"
    for key in ("name", "path", "labels", "classes", "hold_out", "max_test", "max_side")
)
_NORMS = ("norm", "attack.norm", "attack.norms")
_HASH_DIGITS = 8


def compare(runs: Mapping[str, Result]) -> Result:
    """One table and one set of figures for these runs and sweeps, by their names.

    Raises:
      ValueError: if two of them come from different experiments, or measure different things, on
        different images or in different norms.
    """
    jobs = {name: job for path, run in runs.items() for name, job in _jobs(path, run)}
    known = {name: _settings(job) for name, job in jobs.items()}
    first, *others = jobs
    for name in others:
        if cause := _conflict(jobs[first], jobs[name], known[first], known[name]):
            raise ValueError(f"{first} and {name} cannot be compared: {cause}.")

    failures = [failure for path, run in runs.items() for failure in _failures(path, run, known)]
    keys = _differing([*known.values(), *(failure.settings for failure in failures)])
    apart = f"differ in {_listed(keys, list(known.values()))}" if keys else "have the same settings"

    def chosen(values: Row) -> Row:
        return {key: values.get(key) for key in keys}

    settings = {name: chosen(values) for name, values in known.items()}
    if len(grouped(settings.values(), keys)) < len(settings):
        # The same settings and seed again are no new repeat, so such runs keep their own rows.
        settings = {name: {RUN: name, **values} for name, values in settings.items()}
    failures = [dataclasses.replace(one, settings=chosen(one.settings)) for one in failures]
    return dataclasses.replace(
        joined(jobs, settings, failures, RUN),
        title=f"Comparison of {len(jobs)} runs of {jobs[first].provenance['experiment']}",
        summary=f"The runs in {', '.join(runs)} {apart}.",
    )


def _jobs(path: str, run: Result) -> Iterator[tuple[str, Result]]:
    """A run itself, or a sweep's jobs."""
    if run.provenance["experiment"] == "compare":
        raise ValueError(f"{path} is itself a comparison; give the runs that it compares.")
    if run.provenance["overrides"][:1] != ["-m"]:
        yield path, run
        return
    for (name,) in grouped(run.rows, [JOB]):
        if name not in run.jobs:
            raise ValueError(f"The sweep {path} has lost the folder of its job {name}.")
        yield f"{path}/{name}", run.jobs[name]


def _failures(path: str, run: Result, known: Mapping[str, Row]) -> Iterator[Failure]:
    """A failed job has the settings of a finished one, apart from those that were swept."""
    for failure in run.failures:
        sibling = known[f"{path}/{next(iter(run.jobs))}"]
        swept = tuple(f"{key}." for key in failure.settings)
        kept = {key: value for key, value in sibling.items() if not key.startswith(swept)}
        settings = {**kept, **failure.settings}
        yield dataclasses.replace(failure, job=f"{path}/{failure.job}", settings=settings)


def _settings(job: Result) -> Row:
    """A run's settings by their dotted keys, its version, and what its input files held."""
    settings = dict(_flattened(job.provenance["config"]))
    settings["version"] = job.provenance["versions"]["jaxtilt"]
    for path, digest in job.provenance.get("inputs", {}).items():
        settings[f"content of {path}"] = f"#{digest[:_HASH_DIGITS]}"
    return settings


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        key = f"{prefix}{name}"
        if key in _IGNORED:
            continue
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{key}.")
        elif isinstance(value, list):
            lone = len(value) == 1 and not isinstance(value[0], list | dict | None)
            yield key, value[0] if lone else json.dumps(value, ensure_ascii=False)
        else:
            yield key, NULL if value is None else value


def _differing(settings: Sequence[Row]) -> list[str]:
    """A key that a run lacks came with a later version, unless it names the user's own code."""

    def differs(key: str) -> bool:
        having = [values for values in settings if key in values or key.endswith("._target_")]
        return bool(varying(having, [key]))

    return list(filter(differs, union(settings)))


def _listed(keys: Sequence[str], settings: Sequence[Row]) -> str:
    """Each key with its values."""

    def values(key: str) -> str:
        return ", ".join(union([as_label(row[key])] for row in settings if key in row))

    listed = "; ".join(f"{key} ({values(key)})" for key in keys)
    return listed + (". Seeds count as repeats" if SEED in keys else "")


def _conflict(first: Result, second: Result, ours: Row, theirs: Row) -> str | None:
    """Why two runs do not belong in one table, if they do not."""
    experiments = [run.provenance["experiment"] for run in (first, second)]
    if experiments[0] != experiments[1]:
        return f"they come from different experiments ({' and '.join(experiments)})"

    def differences(keys: Sequence[str]) -> str:
        changed = [key for key in _differing([ours, theirs]) if key in keys]
        return ", ".join(f"{k} is {as_label(ours[k])} and {as_label(theirs[k])}" for k in changed)

    prints = [run.provenance.get("data_fingerprint") for run in (first, second)]
    if prints[0] != prints[1] if all(prints) else differences(_IMAGES):
        cause = differences(_IMAGES) or "the settings agree, but the images or labels do not"
        return f"they were measured on different data ({cause})"
    norms = [{row["norm"] for row in run.rows if "norm" in row} for run in (first, second)]
    if differences(_NORMS) and not norms[0] & norms[1]:
        return f"they measure in different norms ({differences(_NORMS)})"
    if first.metrics and second.metrics and not set(first.metrics) & set(second.metrics):
        measures = (", ".join(run.metrics) for run in (first, second))
        return f"they measure different things ({' and '.join(measures)})"
    return None
