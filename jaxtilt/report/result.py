"""The outcome of an experiment, as plain data."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from jaxtilt.report.figures import Figure
from jaxtilt.report.rows import Row, columns, plain

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Published:
    """A source's figure beside the measured one. Give it only where the settings match."""

    quantity: str
    published: str
    measured: str
    source: str = "Tanay, Andrews and Griffin (2018)"


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A job of a sweep that gave no result.

    Attributes:
      job: its name, such as "3".
      overrides: its settings, as typed.
      error: the cause.
      settings: its values of the swept keys, which the sweep fills in.
    """

    job: str
    overrides: Sequence[str]
    error: str
    settings: Row = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Result:
    """Everything that a report shows.

    Attributes:
      title: the report's heading.
      summary: the finding, in a sentence or two.
      threat_model: who the attacker is, what they know and may change, and what counts as success.
      rows: the table.
      labels: the columns that tell rows apart.
      metrics: the columns that a sweep plots.
      percent: the columns of fractions, which are stored as such and shown as percentages.
      glossary: what the columns mean.
      published: figures from papers, beside this run's.
      quantities: this run's value, as text, of each quantity that a paper may have published. The
        command adds to `published` those that a file in configs/experiment/paper has a figure for,
        if the run has that file's settings.
      reused: what came from the cache, such as "model" and "basis".
      files: further outputs: for each file name, a function that writes it to the path it is given.
      per_image: arrays with an entry for each image, by any names.
      provenance: what it takes to repeat the run, such as `config`, `versions` and `device`.
      swept: in a sweep, the labels that are its settings.
      jobs: a sweep's finished jobs, by name.
      failures: its other jobs.
      folder: where the result was loaded from.

    A column `x` with `x_low` and `x_high` beside it is shown with that interval. A column
    `failed_searches` is a count, which is summed over seeds, and shown unless it is all zero.
    """

    title: str
    summary: str
    threat_model: str
    rows: Sequence[Row]
    labels: Sequence[str] = ()
    metrics: Sequence[str] = ()
    percent: Sequence[str] = ()
    glossary: Mapping[str, str] = field(default_factory=dict)
    figures: Sequence[Figure] = field(default=(), repr=False)
    published: Sequence[Published] = ()
    quantities: Mapping[str, str] = field(default_factory=dict)
    reused: Sequence[str] = ()
    files: Mapping[str, Callable[[Path], object]] = field(default_factory=dict, repr=False)
    per_image: Mapping[str, ArrayLike] = field(default_factory=dict, repr=False)
    provenance: Mapping[str, Any] = field(default_factory=dict, repr=False)
    swept: Sequence[str] = ()
    jobs: Mapping[str, "Result"] = field(default_factory=dict, repr=False)
    failures: Sequence[Failure] = ()
    folder: Path | None = None

    # The modules that do the work below import this one, so each is imported when it is needed.

    def over_seeds(self) -> "Result":
        """This result with one row for each setting apart from the seed, as in summary.csv.

        A row has its labels, the number of `seeds`, and for each numeric column `x` the mean, with
        the sample deviation `x_sd`, which one seed does not have. If `x` is infinite, NaN or
        missing under some seeds, `x_failed` counts them, and an infinite value makes the mean
        infinite. If any job failed, `failed_jobs` counts those of each setting.
        """
        from jaxtilt.report.seeds import over_seeds

        return over_seeds(self)

    def to_pandas(self) -> "pd.DataFrame":
        """The rows as a pandas frame."""
        from jaxtilt.report.output.notebook import frame

        return frame(
            {name: [plain(row.get(name)) for row in self.rows] for name in columns(self.rows)}
        )

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """The booktabs table of summary.tex, or one with other columns as its `metrics`."""
        from jaxtilt.report.output.latex import tabular

        return tabular(self, metrics)

    def draw(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes every figure to a folder as a PNG and a PDF, and returns their paths."""
        from jaxtilt.report.output.pictures import redraw

        return redraw(self, Path(folder).expanduser())

    def _repr_html_(self) -> str:
        from jaxtilt.report.output.notebook import html

        return html(self)
