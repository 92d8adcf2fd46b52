"""One table for all the jobs of a sweep."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from fractions import Fraction

from jaxtilt.report import overview
from jaxtilt.report.result import Failure, Result
from jaxtilt.report.rows import Row, union

JOB = "job"
# What all jobs of a sweep have in common, unless it is swept.
_ENVIRONMENT = ("versions", "device")


def combine(
    jobs: Mapping[str, Result], swept: Sequence[str], failures: Sequence[Failure] = ()
) -> Result:
    """Joins the finished jobs, by their names, over the keys that were swept."""

    def settings(overrides: Sequence[str]) -> Row:
        return {key: _value(_typed(overrides, key)) for key in swept}

    runs = [job.provenance for job in jobs.values()]
    typed = [run["overrides"] for run in runs] + [failure.overrides for failure in failures]
    fixed = [override for override in typed[0] if _key(override) not in swept]
    varied = [f"{key}={','.join(union([_typed(words, key)] for words in typed))}" for key in swept]
    experiment = ", ".join(union([run["experiment"]] for run in runs))
    extent = f"The sweep over {', '.join(swept)}." if swept else "The sweep's one job."
    if failures:
        extent += f" {len(failures)} of its {len(typed)} jobs failed."
    result = joined(
        jobs,
        {name: settings(job.provenance["overrides"]) for name, job in jobs.items()},
        [dataclasses.replace(one, settings=settings(one.overrides)) for one in failures],
    )
    return dataclasses.replace(
        result,
        title=f"Sweep of {experiment}",
        summary=f"{extent} Every finished job has a full report in its own folder.",
        reused=union(job.reused for job in jobs.values()),
        jobs=jobs,
        provenance={
            "experiment": experiment,
            "overrides": ["-m", *fixed, *varied],
            "config": {name: job.provenance["config"] for name, job in jobs.items()},
            **{key: runs[0][key] for key in _ENVIRONMENT},
            "seconds": round(sum(run["seconds"] for run in runs), 1),
        },
    )


def joined(
    jobs: Mapping[str, Result],
    settings: Mapping[str, Row],
    failures: Sequence[Failure],
    origin: str = JOB,
) -> Result:
    """The jobs' rows in one table, each with its job's `settings`, and figures of them all.

    Args:
      origin: the column that names each row's job.
    """
    parts = list(jobs.values())
    column = {key: _column(key, jobs, settings) for key in union(settings.values())}

    def renamed(values: Row) -> Row:
        return {column.get(key, key): value for key, value in values.items()}

    settings = {name: renamed(values) for name, values in settings.items()}
    result = Result(
        title="",
        summary="",
        threat_model=" ".join(union([job.threat_model] for job in parts)),
        rows=[{origin: name, **settings[name], **row} for name in jobs for row in jobs[name].rows],
        labels=union([[origin], column.values(), *(job.labels for job in parts)]),
        swept=list(column.values()),
        metrics=union(job.metrics for job in parts),
        percent=union(job.percent for job in parts),
        glossary={name: text for job in parts for name, text in job.glossary.items()},
        failures=[dataclasses.replace(one, settings=renamed(one.settings)) for one in failures],
    )
    return dataclasses.replace(result, figures=overview.of_jobs(result, jobs, settings))


def _column(key: str, jobs: Mapping[str, Result], settings: Mapping[str, Row]) -> str:
    """A sweep over `model` must not lose its values to the rows' own column `model`."""
    values = ((row.get(key), settings[name].get(key)) for name in jobs for row in jobs[name].rows)
    clashes = any(own is not None and own != setting for own, setting in values)
    return f"{key}_setting" if clashes else key


def _key(override: str) -> str:
    return override.lstrip("+").partition("=")[0]


def _typed(overrides: Sequence[str], key: str) -> str:
    """The value of a swept key, as it stood on the command line."""
    return {_key(override): override.partition("=")[2] for override in overrides}[key]


def _value(text: str) -> float | str:
    """
    >>> [_value(text) for text in ("40", "1e-2", "1/4", "'007'", "nan")]
    [40, 0.01, 0.25, '007', 'nan']
    """
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with contextlib.suppress(ValueError, ZeroDivisionError):
        return int(text) if text.isdecimal() else float(Fraction(text))
    return text.strip("'\"")
