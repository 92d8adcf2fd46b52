"""A table's rows, summarised over seeds. A seed repeats a setting; it is not one itself."""

import dataclasses
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxtilt.report.result import Result, Row
from jaxtilt.report.rows import (
    FAILED_JOBS,
    FAILED_SEARCHES,
    SEED,
    SEEDS,
    columns,
    grouped,
    is_list,
    is_number,
    main_columns,
    plain,
    values_of,
)


def over_seeds(result: Result) -> Result:
    """The result with one row for each setting. See `Result.over_seeds`."""
    if _is_summary(result):
        return result
    rows = [{name: plain(value) for name, value in row.items()} for row in result.rows]
    settings = [key for key in result.swept if key != SEED]
    # A sweep's first label names the job, which tells no more than the settings do.
    job = result.labels[:1] if result.swept else []
    present = columns(rows)
    own = [key for key in result.labels if key in present and key not in (*job, SEED, *settings)]
    measures = [key for key in main_columns(rows) if key not in (*result.labels, SEED)]
    failed = grouped([failure.settings for failure in result.failures], settings)
    finished = grouped(rows, settings)

    summary = []
    for setting in finished | failed:
        jobs = list(grouped(finished.get(setting, []), [*job, SEED]).values())
        counts = {FAILED_JOBS: len(failed.get(setting, []))} if failed else {}
        for repeats in list(_matched(jobs, own)) or [[]]:
            row = dict(zip(settings, setting, strict=True))
            for label in own:
                row |= _label(label, repeats)
            row |= {SEEDS: len(repeats), **counts}
            for name in measures:
                row |= _measure(name, repeats)
            summary.append(row)
    return dataclasses.replace(result, rows=summary, labels=[*settings, *own], swept=settings)


def as_shown(result: Result) -> Result:
    """The table for people: the summary if there are seeds or failed jobs, and else the rows."""
    if result.failures:
        return over_seeds(result)
    return condensed(over_seeds(result)) if SEED in result.labels else result


def condensed(summary: Result) -> Result:
    """A summary without a column such as `tilt.k`, where the rows' own `k` already gives it.

    The original, which every job of such a sweep measures again, then stands only once.
    """
    rows = [row for row in summary.rows if row[SEEDS]]
    repeated = [key for key in summary.swept if _is_repeated(key, rows, summary.labels)]
    if repeated:
        labels = [label for label in summary.labels if label not in repeated]
        alike = grouped(rows, labels).values()
        rows = [max(group, key=lambda row: row[SEEDS]) for group in alike]
    return dataclasses.replace(
        summary,
        rows=[{key: row[key] for key in row if key not in repeated} for row in rows],
        labels=[key for key in summary.labels if key not in repeated],
        swept=[key for key in summary.swept if key not in repeated],
    )


def _is_summary(result: Result) -> bool:
    return SEED not in result.labels and all(SEEDS in row for row in result.rows)


def _is_repeated(key: str, rows: Sequence[Row], labels: Sequence[str]) -> bool:
    label = key.rpartition(".")[2]
    if label == key or label not in labels:
        return False
    groups = grouped(rows, [key]).values()
    return all(
        any(row[key] == row[label] or is_list(row[key]) for row in group) for group in groups
    )


def _matched(jobs: Sequence[Sequence[Row]], labels: Sequence[str]) -> Iterator[list[Row]]:
    """For each row of a setting, its version under each seed. A seed given twice counts once."""
    fixed = [label for label in labels if not _is_measured(label, jobs)]
    matches: dict[object, dict[object, Row]] = defaultdict(dict)
    for rows in jobs:
        seen = Counter[object]()
        for row in rows:
            name = values_of(row, fixed)
            matches[name, seen[name]].setdefault(row.get(SEED), row)
            seen[name] += 1
    return (list(by_seed.values()) for by_seed in matches.values())


def _is_measured(label: str, jobs: Sequence[Sequence[Row]]) -> bool:
    """Whether each seed found its own value, as when `tilt` searches for the strongest k."""
    values = {tuple(row.get(label) for row in rows) for rows in jobs}
    numeric = all(is_number(value) for column in values for value in column)
    return numeric and len(values) > 1 and len(set(map(len, values))) == 1


def _label(name: str, repeats: Sequence[Row]) -> Row:
    values = {row.get(name) for row in repeats}
    return _measure(name, repeats) if len(values) > 1 else {name: next(iter(values), None)}


def _measure(name: str, repeats: Sequence[Row]) -> Mapping[str, Any]:
    """One column's entries in the summary."""
    values = [row[name] for row in repeats if row.get(name) is not None]
    if not values:
        return {name: None}
    if not all(map(is_number, values)):
        counts = Counter(values)
        words = {True: "yes", False: "no", "": "none"}
        tally = "; ".join(f"{words.get(value, value)} ({n})" for value, n in counts.items())
        return {name: values[0] if counts[values[0]] == len(repeats) else tally}
    if name == FAILED_SEARCHES:
        return {name: sum(values)}

    finite = [value for value in values if math.isfinite(value)]
    spread = statistics.stdev(values) if len(finite) == len(values) > 1 else None
    entries = {name: _mean(values), f"{name}_sd": spread}
    # Every seed measures on the same images, so more seeds do not narrow an interval over them.
    for end in (f"{name}_low", f"{name}_high"):
        if bounds := [row[end] for row in repeats if row.get(end) is not None]:
            entries[end] = _mean(bounds)
    if len(finite) < len(repeats):
        entries[f"{name}_failed"] = len(repeats) - len(finite)
    return entries


def _mean(values: Sequence[float]) -> float:
    """Infinite if any value is, and exact if they all agree."""
    return values[0] if len(set(values)) == 1 else sum(values) / len(values)
