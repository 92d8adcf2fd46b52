"""One job: check the settings, run the experiment, write its results."""

import contextlib
import dataclasses
import importlib
import importlib.metadata
import os
import platform
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

import jax
from hydra import compose
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from jaxtilt.cli import papers, placement, schema
from jaxtilt.cli.arguments import as_typed, without_replaced
from jaxtilt.cli.compilation import keep_programs
from jaxtilt.cli.errors import short_errors
from jaxtilt.experiments.common.settings import Settings
from jaxtilt.report import Result
from jaxtilt.report.output import folder, terminal


def prepare(composed: DictConfig, overrides: Iterable[str] = ()) -> tuple[ModuleType, Settings]:
    """The experiment's module and its checked `Config`. Reads no data and trains nothing.

    `overrides` are those that `composed` was made with.
    """
    name = composed.get("experiment")
    if not isinstance(name, str):
        raise ValueError(
            "An experiment file must set `experiment: NAME`, or build on an experiment that does."
        )
    # The user's experiments and models lie here. `python` looks here, but not an installed command.
    if os.fspath(Path.cwd()) not in sys.path:
        sys.path.append(os.fspath(Path.cwd()))
    module = importlib.import_module(name if "." in name else f"jaxtilt.experiments.{name}")
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != papers.KEY])
    values = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
    return module, schema.build(module.Config, without_replaced(values, overrides))


@short_errors()
def show(composed: DictConfig) -> None:
    """Prints every setting of a job, defaults included."""
    _, config = prepare(composed, HydraConfig.get().overrides.task)
    print(OmegaConf.to_yaml(schema.settings(config)))


def run(composed: DictConfig) -> None:
    """Runs a job. Of several processes under `jax.distributed`, only the first writes."""
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    # In a sweep an error goes to Hydra, which lets the other jobs finish and names the failed one.
    with contextlib.nullcontext() if in_sweep else short_errors():
        _run(composed, in_sweep)


def _run(composed: DictConfig, in_sweep: bool) -> None:
    started = time.perf_counter()
    hydra = HydraConfig.get()
    if in_sweep:
        placement.take_gpus(hydra)
    module, config = prepare(composed, hydra.overrides.task)
    out = Path(hydra.runtime.output_dir if in_sweep else config.out)
    folder.check_writable(out)
    keep_programs()
    if config.distributed and not jax.distributed.is_initialized():
        placement.join_hosts({} if config.distributed is True else config.distributed)

    result = module.run(dataclasses.replace(config, out=os.fspath(out)))
    if jax.process_index() > 0:
        return
    published = papers.published(config, result.quantities, _settings_of)
    result = dataclasses.replace(result, published=[*result.published, *published])
    provenance = {
        "experiment": config.experiment,
        "overrides": as_typed(hydra.overrides.task),
        "config": schema.settings(config),
        **_environment(),
        "seconds": round(time.perf_counter() - started, 1),
    }
    result = dataclasses.replace(result, provenance={**result.provenance, **provenance})
    (folder.write if in_sweep else deliver)(out, result)


def _settings_of(experiment: str) -> Settings:
    return prepare(compose("config", [f"experiment={experiment}"]))[1]


def deliver(out: Path, result: Result, jobs: Sequence[Path] = ()) -> None:
    """Prints a result and writes it. A closed pipe or a full disk costs only one of the two."""
    try:
        terminal.show(result)
    finally:
        moved_to = folder.write(out, result, jobs)
    terminal.point_to(out, moved_to)


def _environment() -> dict[str, object]:
    packages = ("jaxtilt", "jax", "jaxlib", "flax", "optax", "numpy")
    # A clone runs without being installed, and then has no version.
    found = {name: importlib.metadata.distributions(name=name) for name in packages}
    versions = {name: next((d.version for d in found[name]), "unknown") for name in packages}
    return {
        "versions": {**versions, "python": platform.python_version()},
        "device": {
            "platform": jax.default_backend(),
            "kind": jax.devices()[0].device_kind,
            "count": jax.device_count(),
            "processes": jax.process_count(),
        },
    }
