"""The outcome of an experiment, as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtilt.report.figures import Figure

Row = Mapping[str, Any]
"""A flat record of text, numbers (NumPy and JAX scalars too), booleans and None."""


@dataclass(frozen=True)
class Published:
    """A source's figure beside the measured one. Give it only where the settings match."""

    quantity: str
    published: str
    measured: str
    source: str = "Tanay, Andrews and Griffin (2018)"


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

    A column `x` with `x_low` and `x_high` beside it is shown with that interval.
    """

    title: str
    summary: str
    threat_model: str
    rows: Sequence[Row]
    labels: Sequence[str] = ()
    metrics: Sequence[str] = ()
    percent: Sequence[str] = ()
    glossary: Mapping[str, str] = field(default_factory=dict)
    figures: Sequence[Figure] = ()
    published: Sequence[Published] = ()
    quantities: Mapping[str, str] = field(default_factory=dict)
    reused: Sequence[str] = ()
    files: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
