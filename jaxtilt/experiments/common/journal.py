"""What a job learns while its experiment runs, and who is watching it.

An experiment is a function of its settings alone, so the shared code that it calls reports here.
"""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from jaxtilt.data import Dataset
from jaxtilt.training import OnEpoch


@dataclass
class Journal:
    """One job's record.

    Attributes:
        watchers: each is called after every epoch of training.
        data: the data set that was read last.
        per_image: results for each image, which join those of the experiment's `Result`.
        parts: the cache's folders of unfinished work, which can go once the result is written.
        resumed: whether any of that work was found there.
    """

    watchers: Sequence[OnEpoch] = ()
    data: Dataset | None = None
    per_image: dict[str, ArrayLike] = field(default_factory=dict)
    parts: list[Path] = field(default_factory=list)
    resumed: bool = False


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current() -> Journal | None:
    """The running job's journal. An experiment that is called directly has none."""
    return _current.get()


@contextlib.contextmanager
def kept(watchers: Sequence[OnEpoch] = ()) -> Iterator[Journal]:
    """A new journal, which is the current one within the block."""
    journal = Journal(watchers)
    token = _current.set(journal)
    try:
        yield journal
    finally:
        _current.reset(token)


def note_data(dataset: Dataset) -> Dataset:
    """Records the data that the job works on, and returns them."""
    if journal := current():
        journal.data = dataset
    return dataset


def note_each_image(row: str, **arrays: ArrayLike) -> None:
    """Records the results for each image behind a row's figures, as ``ROW_NAME``."""
    if journal := current():
        journal.per_image |= {f"{row}_{name}": array for name, array in arrays.items()}


def note_epoch(metrics: dict[str, float | str]) -> None:
    """Gives each watcher its own copy of an epoch's metrics."""
    if journal := current():
        for watcher in journal.watchers:
            watcher(dict(metrics))
