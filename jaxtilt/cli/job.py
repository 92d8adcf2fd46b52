"""One job: check the settings, run the experiment, write its results."""

import contextlib
import dataclasses
import importlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
from omegaconf import DictConfig

from jaxtilt.cli import inputs, papers, placement, schema
from jaxtilt.cli.arguments import as_typed, without_replaced
from jaxtilt.cli.composition import compose, resolved
from jaxtilt.data import Dataset
from jaxtilt.experiments.common import journal
from jaxtilt.experiments.common.caching import versions
from jaxtilt.experiments.common.settings import Settings
from jaxtilt.report import Result
from jaxtilt.report.output import folder, terminal
from jaxtilt.training import OnEpoch, tensorboard


def prepare(
    composed: DictConfig | dict[str, Any], overrides: Iterable[str] = ()
) -> tuple[ModuleType, Settings]:
    """The experiment's module and its checked `Config`. Reads no data and trains nothing.

    `overrides` are those that `composed` was made with.
    """
    values = resolved(composed) if isinstance(composed, DictConfig) else composed
    name = values.get("experiment")
    if not isinstance(name, str):
        raise ValueError(
            "An experiment file must set `experiment: NAME`, or build on an experiment that does."
        )
    # The user's experiments and models lie here. `python` looks here, but not an installed command.
    if os.fspath(Path.cwd()) not in sys.path:
        sys.path.append(os.fspath(Path.cwd()))
    module = importlib.import_module(name if "." in name else f"jaxtilt.experiments.{name}")
    settings = {key: value for key, value in values.items() if key != papers.KEY}
    return module, schema.build(module.Config, without_replaced(settings, overrides))


@dataclasses.dataclass(frozen=True)
class Job:
    """An experiment with its checked settings.

    Attributes:
        config: its ``out`` is the job's own folder.
        overrides: as they were typed.
        asked_out: the ``out`` that was asked for, which the jobs of a sweep share.
    """

    module: ModuleType
    config: Settings
    overrides: list[str]
    asked_out: str

    @classmethod
    def of(cls, composed: DictConfig | dict[str, Any], overrides: Sequence[str]) -> "Job":
        """The job that these overrides composed."""
        module, config = prepare(composed, overrides)
        return cls(module, config, as_typed(overrides), config.out)

    @property
    def out(self) -> Path:
        """Where it writes."""
        return Path(self.config.out)

    def at(self, out: Path) -> "Job":
        """The same job in another folder."""
        return dataclasses.replace(self, config=dataclasses.replace(self.config, out=str(out)))

    def join_hosts(self) -> None:
        """Starts `jax.distributed`, if the settings ask for it."""
        keywords = self.config.distributed
        if keywords and not jax.distributed.is_initialized():
            placement.join_hosts({} if keywords is True else keywords)

    def run(self, write: Callable[[Path, Result], object], on_epoch: OnEpoch | None = None) -> None:
        """Runs the experiment. Of several processes, only the first calls `write`."""
        started, first = time.perf_counter(), jax.process_index() == 0
        files = inputs.file_hashes(self.config)
        with contextlib.ExitStack() as stack:
            watchers = [] if on_epoch is None else [on_epoch]
            if self.config.tensorboard is not None and first:
                watchers.append(stack.enter_context(tensorboard(self.config.tensorboard)))
            record = stack.enter_context(journal.kept(watchers))
            result = self.module.run(self.config)
        if not first:
            return
        published = [*result.published, *papers.published(self.config, result.quantities, _shipped)]
        provenance = {
            "experiment": self.config.experiment,
            "overrides": self.overrides,
            "config": schema.settings(self.config) | {"out": self.asked_out},
            **_fingerprints(record.data),
            "inputs": files,
            "versions": versions(),
            "device": _device(),
            "seconds": round(time.perf_counter() - started, 1),
        }
        completed = dataclasses.replace(
            result,
            published=published,
            per_image={**record.per_image, **result.per_image},
            provenance={**result.provenance, **provenance},
        )
        write(self.out, completed)
        for part in record.parts:
            shutil.rmtree(part, ignore_errors=True)


def deliver(out: Path, result: Result, jobs: Sequence[Path] = ()) -> None:
    """Prints a result and writes it. A closed pipe or a full disk costs only one of the two."""
    try:
        terminal.show(result)
    finally:
        moved_to = folder.write(out, result, jobs)
    terminal.point_to(out, moved_to)


def _shipped(experiment: str) -> Settings:
    return prepare(compose([f"experiment={experiment}"]))[1]


def _fingerprints(data: Dataset | None) -> dict[str, str]:
    if data is None:
        return {}
    measured = dataclasses.replace(data, train=data.test)
    return {"data_fingerprint": measured.fingerprint, "training_fingerprint": data.fingerprint}


def _device() -> dict[str, object]:
    return {
        "platform": jax.default_backend(),
        "kind": jax.devices()[0].device_kind,
        "count": jax.device_count(),
        "processes": jax.process_count(),
    }
