"""One table and one plot for all the jobs of a sweep."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxtilt.report.figures import Bars, Curve, Curves, Figure, Panel
from jaxtilt.report.result import Result, Row


def combine(
    jobs: Mapping[str, Mapping[str, Any]], swept: Sequence[str]
) -> tuple[Result, dict[str, Any]]:
    """Joins the jobs' results.json documents, by job name, over the keys that were swept.

    Returns:
      The combined result, and the provenance for its own results.json.
    """
    documents = list(jobs.values())
    settings = {name: {key: _setting(job, key) for key in swept} for name, job in jobs.items()}
    rows = [{"job": name, **settings[name], **row} for name in jobs for row in jobs[name]["rows"]]
    labels, metrics, percent = (
        _union(job["columns"][kind] for job in documents)
        for kind in ("labels", "metrics", "percent")
    )
    experiment = ", ".join(_union([job["experiment"]] for job in documents))
    panels = [_panel(rows, swept, labels, metric, metric in percent) for metric in metrics]
    caption = f"The sweep over {', '.join(swept)}." if swept else "The sweep's one job."
    result = Result(
        title=f"Sweep of {experiment}",
        summary=f"{caption} Every job has a full report in its own folder.",
        threat_model=" ".join(_union([job["threat_model"]] for job in documents)),
        rows=rows,
        labels=["job", *swept, *labels],
        metrics=metrics,
        percent=percent,
        glossary={k: v for job in documents for k, v in job["columns"]["glossary"].items()},
        figures=[Figure("sweep", caption, panels)] if panels else [],
        reused=_union(job["reused"] for job in documents),
    )
    first = documents[0]
    fixed = [override for override in first["overrides"] if override.split("=")[0] not in swept]
    varied = [f"{key}={','.join(_union([_typed(job, key)] for job in documents))}" for key in swept]
    return result, {
        "experiment": experiment,
        "overrides": ["-m", *fixed, *varied],
        "config": {name: job["config"] for name, job in jobs.items()},
        "versions": first["versions"],
        "device": first["device"],
        "seconds": round(sum(job["seconds"] for job in documents), 1),
    }


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _typed(job: Mapping[str, Any], key: str) -> str:
    """A job's value of a swept key, as it stood on the command line."""
    assignments = (override.lstrip("+").partition("=") for override in job["overrides"])
    return {name: value for name, _, value in assignments}[key]


def _setting(job: Mapping[str, Any], key: str) -> float | str:
    text = _typed(job, key)
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text.strip("'\"")


def _panel(
    rows: Sequence[Row], swept: Sequence[str], labels: Sequence[str], metric: str, percent: bool
) -> Panel:
    """A metric against the first numeric swept key, or as bars by job where there is none."""
    rows = [row for row in rows if row.get(metric) is not None]
    numeric = [key for key in swept if not any(isinstance(row[key], str) for row in rows)]
    across = numeric[:1] or list(swept) or ["job"]
    # A column such as `k` only repeats the swept `tilt.k`.
    repeats = {key.rsplit(".", 1)[-1] for key in swept if "." in key}
    apart = [key for key in swept if key not in across] + [k for k in labels if k not in repeats]
    apart = [key for key in _union([apart]) if len({row.get(key) for row in rows}) > 1]
    series: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        series[_name(row, apart) or metric].append(row)

    values = [row[metric] for row in rows]
    log_y = not percent and _spans_a_decade(values)
    if not numeric:
        categories = _union([_name(row, across)] for row in rows)
        heights = {}
        for name, members in series.items():
            by_category = {_name(row, across): row[metric] for row in members}
            heights[name] = [by_category.get(category, math.nan) for category in categories]
        return Bars(
            categories=categories, series=heights, y_label=metric, percent=percent, log_y=log_y
        )
    x = across[0]
    return Curves(
        curves=[Curve.through(name, members, x, metric) for name, members in series.items()],
        x_label=x,
        y_label=metric,
        percent=percent,
        log_x=_spans_a_decade([row[x] for row in rows]),
        log_y=log_y,
    )


def _name(row: Row, keys: Sequence[str]) -> str:
    values = ((key, row[key]) for key in keys if row.get(key) is not None)
    return ", ".join(v if isinstance(v, str) else f"{key}={v:g}" for key, v in values)


def _spans_a_decade(values: Sequence[float]) -> bool:
    finite = [value for value in values if math.isfinite(value)]
    return bool(finite) and 0 < 10 * min(finite) <= max(finite)
