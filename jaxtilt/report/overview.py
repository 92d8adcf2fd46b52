"""Figures that follow from a table alone: curves over seeds, heat maps and the trade-off."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxtilt.report import overlays, seeds
from jaxtilt.report.figures import Bars, Curve, Curves, Figure, HeatMap, Panel
from jaxtilt.report.result import Result
from jaxtilt.report.rows import (
    SEEDS,
    Row,
    as_label,
    final,
    grouped,
    is_number,
    name_of,
    telling,
    union,
    varying,
)

SWEEP, HEAT_MAP, TRADE_OFF = "sweep", "heat_map", "trade_off"
ACCURACY, NORM = "accuracy", "norm"
# Past this many, a figure has too many heat maps to be read.
MOST_MAPS = 6
_WORDS = {"l0": "L0", "l1": "L1", "l2": "L2", "linf": "L∞", "db": "(dB)"}


class _Table(NamedTuple):
    """A summary, arranged for plotting.

    Attributes:
      baselines: the rows that the others are compared with, such as the untilted model's.
      axes: the settings and numeric labels that vary among the other rows. Numbers come first,
        and among them those with the most values.
      labels: every label that varies at all or, if none does, all of them.
      norm: the norm of these rows, if the summary has others too.
    """

    rows: list[Row]
    baselines: list[Row]
    axes: list[str]
    labels: list[str]
    metrics: list[str]
    percent: Sequence[str]
    norm: str

    def title(self, metric: str) -> str:
        return f"{_title(metric)} in {_title(self.norm)}" if self.norm else _title(metric)

    def is_numeric(self, key: str) -> bool:
        return all(is_number(row.get(key)) for row in self.rows)

    def apart(self, rows: Sequence[Row], *shown: str) -> list[str]:
        """The labels that tell these rows apart, besides those that are `shown` on axes."""
        return [key for key in telling(rows, [*shown, *self.labels]) if key not in shown]

    def baseline_name(self, row: Row, *shown: str) -> str:
        apart = self.apart(self.baselines, *shown)
        own = (key for key in self.labels if isinstance(row.get(key), str))
        words = [key for key in own if all(other.get(key) != row[key] for other in self.rows)]
        return name_of(row, union([apart, words]))

    @property
    def has_seeds(self) -> bool:
        return any(row[SEEDS] > 1 for row in self.rows)

    @property
    def spread(self) -> str:
        """What bands and bars mean, for a caption."""
        if self.has_seeds:
            return "Bands and error bars span one sample deviation over seeds, round the mean."
        return "Any bands and error bars are 95% intervals over images."


def of_jobs(
    result: Result, jobs: Mapping[str, Result], settings: Mapping[str, Row]
) -> list[Figure]:
    """The figures of a sweep or a comparison, whose `result` joins the rows of `jobs`."""
    tables = _tables(result)
    panels = [_against_setting(table, metric) for table in tables for metric in table.metrics]
    own = {
        name: [figure for figure in job.figures if figure.name not in (HEAT_MAP, TRADE_OFF)]
        for name, job in jobs.items()
    }
    figures = (
        [Figure(SWEEP, f"Each metric by setting. {tables[0].spread}", panels)] if panels else []
    )
    return [*figures, *_of_grids(tables), *overlays.figures(own, settings)]


def completed(result: Result) -> Result:
    """The result, with the heat map and the trade-off if its rows cover two settings."""
    names = {figure.name for figure in result.figures}
    more = [figure for figure in _of_grids(_tables(result)) if figure.name not in names]
    return dataclasses.replace(result, figures=[*result.figures, *more])


def _tables(result: Result) -> list[_Table]:
    """A table for each norm, since distances in different norms have no common scale."""
    summary = seeds.condensed(seeds.over_seeds(result))
    norms = grouped(final(summary.rows), [NORM])
    return [
        _arranged(summary, rows, norm if len(norms) > 1 else "") for (norm,), rows in norms.items()
    ]


def _arranged(summary: Result, rows: list[Row], norm: str) -> _Table:
    own = [key for key in summary.labels if key not in summary.swept]
    numbers = [key for key in own if any(is_number(row.get(key)) for row in rows)]
    kinds = list(grouped(rows, [key for key in own if key not in numbers]).values())
    # The first kind of row is a baseline if one of its numbers stays put while other rows' vary.
    has_baseline = set(varying(rows, numbers)) > set(varying(kinds[0], numbers))
    baselines = kinds[0] if has_baseline else []
    others = [row for row in rows if not any(row is baseline for baseline in baselines)]
    metrics = [m for m in summary.metrics if any(is_number(row.get(m)) for row in others)]
    labels = varying(rows, summary.labels) or list(summary.labels)
    table = _Table(others, baselines, [], labels, metrics, summary.percent, norm)
    axes = telling(others, [*summary.swept, *numbers])
    axes.sort(key=lambda key: (not table.is_numeric(key), -len(grouped(others, [key]))))
    return table._replace(axes=axes)


def _of_grids(tables: Sequence[_Table]) -> list[Figure]:
    """The heat maps and trade-offs of the tables that cover two settings."""
    grids = [table for table in tables if len(table.axes) > 1]
    maps = [
        _heat_map(table, rows, metric)
        for table in grids
        for rows in grouped(table.rows, table.apart(table.rows, *table.axes[:2])).values()
        for metric in table.metrics
    ]
    traded = [table for table in grids if len(table.metrics) > 1 and table.metrics[0] == ACCURACY]
    figures = []
    if 0 < len(maps) <= MOST_MAPS:
        caption = (
            f"Each metric over {' and '.join(grids[0].axes[:2])}, with its sample deviation if "
            "there are several seeds. A blank cell was not measured."
        )
        figures.append(Figure(HEAT_MAP, caption, maps, columns=min(len(grids[0].metrics), 3)))
    if traded:
        first = traded[0]
        caption = f"Accuracy against {_title(first.metrics[1])}. {first.spread}"
        figures.append(Figure(TRADE_OFF, caption, [_trade_off(table) for table in traded]))
    return figures


def _against_setting(table: _Table, metric: str) -> Panel:
    """Curves against the first numeric axis, or bars where there is none."""
    if not table.axes or not table.is_numeric(table.axes[0]):
        return _bars(table, metric)
    x = table.axes[0]
    ends = [min(row[x] for row in table.rows), max(row[x] for row in table.rows)]
    curves = [
        Curve(name, *_points(table, rows, x, metric)) for name, rows in _series(table, x).items()
    ]
    for group in grouped(table.baselines, table.apart(table.baselines, x)).values():
        # A baseline has its own points where the swept setting changes it too, and else is level.
        rows = group if varying(group, [x]) else [{**group[0], x: end} for end in ends]
        name = table.baseline_name(group[0], x)
        curves.append(Curve(name, *_points(table, rows, x, metric), style="dashed"))
    return Curves(
        curves=curves,
        x_label=x,
        y_label=table.title(metric),
        percent=metric in table.percent,
        log_x=_spans_a_decade(table.rows, x),
        log_y=_is_logarithmic(table, metric),
    )


def _bars(table: _Table, metric: str) -> Bars:
    rows = [row for row in (*table.baselines, *table.rows) if is_number(row.get(metric))]
    across = table.axes[:1] or sorted(table.labels, key=lambda k: -len(grouped(rows, [k])))[:1]
    apart = table.apart(rows, *across)
    categories = grouped(rows, across)
    series, errors = {}, {}
    for members in grouped(rows, apart).values():
        found = {values: same[0] for values, same in grouped(members, across).items()}
        heights, *edges = _band(table, [found.get(category, {}) for category in categories], metric)
        name = name_of(members[0], apart)
        series[name], errors[name] = heights, edges
    return Bars(
        categories=[name_of(members[0], across) for members in categories.values()],
        series=series,
        errors=errors,
        y_label=table.title(metric),
        percent=metric in table.percent,
        log_y=_is_logarithmic(table, metric),
    )


def _heat_map(table: _Table, rows: Sequence[Row], metric: str) -> HeatMap:
    x, y = table.axes[:2]
    across, down = ([value for (value,) in grouped(table.rows, [key])] for key in (x, y))
    across, down = (sorted(v) if all(map(is_number, v)) else v for v in (across, down))
    found = {place: same[0] for place, same in grouped(rows, [x, y]).items()}

    def matrix(column: str) -> np.ndarray:
        return np.array([[found.get((a, b), {}).get(column) for a in across] for b in down], float)

    shared = _finite(table.rows, metric)
    group = name_of(rows[0], table.apart(table.rows, x, y))
    return HeatMap(
        values=matrix(metric),
        deviations=matrix(f"{metric}_sd"),
        title=f"{table.title(metric)}: {group}" if group else table.title(metric),
        x_label=x,
        y_label=y,
        x_ticks=[as_label(value) for value in across],
        y_ticks=[as_label(value) for value in down],
        percent=metric in table.percent,
        log=metric not in table.percent and _spans_a_decade(table.rows, metric),
        limits=(float(shared.min()), float(shared.max())) if len(shared) else None,
    )


def _trade_off(table: _Table) -> Curves:
    """Accuracy against the second metric, which says how fragile or how well attacked it is."""
    along, fragility = table.axes[0], table.metrics[1]

    def curve(name: str, rows: Sequence[Row], notes: Sequence[str]) -> Curve:
        x, left, right = _band(table, rows, fragility)
        return Curve(name, x, *_band(table, rows, ACCURACY), left=left, right=right, notes=notes)

    curves = []
    for name, rows in _series(table, along).items():
        curves.append(curve(name, rows, [name_of(row, [along]) for row in rows]))
    curves += [curve(table.baseline_name(row), [row], []) for row in table.baselines]
    return Curves(
        curves=curves,
        x_label=table.title(fragility),
        y_label=ACCURACY,
        percent=True,
        percent_x=fragility in table.percent,
        log_x=_is_logarithmic(table, fragility),
    )


def _series(table: _Table, x: str) -> dict[str, list[Row]]:
    """The rows of each curve along `x`, in order, by the curve's name."""
    apart = table.apart(table.rows, x)
    named = apart or [key for key in table.labels if key != x and _is_text(table.rows, key)]
    order = (lambda row: row[x]) if table.is_numeric(x) else (lambda row: 0)
    groups = grouped(table.rows, apart).values()
    return {name_of(rows[0], named): sorted(rows, key=order) for rows in groups}


def _points(
    table: _Table, rows: Sequence[Row], x: str, y: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rows = sorted(rows, key=lambda row: row[x])
    return _column(rows, x), *_band(table, rows, y)


def _band(
    table: _Table, rows: Sequence[Row], metric: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means with their edges: over seeds if there are several, and else over images."""
    mean, spread = _column(rows, metric), _column(rows, f"{metric}_sd")
    if table.has_seeds:
        return mean, mean - spread, mean + spread
    return mean, _column(rows, f"{metric}_low"), _column(rows, f"{metric}_high")


def _column(rows: Sequence[Row], name: str) -> np.ndarray:
    return np.array([row[name] if is_number(row.get(name)) else math.nan for row in rows], float)


def _finite(rows: Sequence[Row], name: str) -> np.ndarray:
    values = _column(rows, name)
    return values[np.isfinite(values)]


def _is_text(rows: Sequence[Row], key: str) -> bool:
    return any(isinstance(row.get(key), str) for row in rows)


def _is_logarithmic(table: _Table, metric: str) -> bool:
    return metric not in table.percent and _spans_a_decade([*table.rows, *table.baselines], metric)


def _spans_a_decade(rows: Sequence[Row], name: str) -> bool:
    finite = _finite(rows, name)
    return bool(len(finite) and 0 < 10 * finite.min() <= finite.max())


def _title(column: str) -> str:
    """
    >>> _title("median_l2")
    'median L2'
    """
    return " ".join(_WORDS.get(word, word) for word in column.split("_"))
