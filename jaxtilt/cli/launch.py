"""Hands the command line to Hydra, which calls back for each job and round a sweep."""

import contextlib
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from jaxtilt.cli import placement, schema, sweep
from jaxtilt.cli.arguments import as_typed, each_job, hydra_arguments, swept
from jaxtilt.cli.catalogue import CONFIGS
from jaxtilt.cli.compilation import keep_programs
from jaxtilt.cli.composition import FUTURE_HYDRA
from jaxtilt.cli.errors import fatal_errors, short_errors
from jaxtilt.cli.job import Job, deliver, prepare
from jaxtilt.report.output import folder

# What a sweep holds until the command ends. A launcher pickles the callback, so it cannot be there.
_held = contextlib.ExitStack()


def launch(arguments: list[str]) -> None:
    """Composes the configs and runs one job, or a sweep through the chosen launcher."""
    with short_errors(), _held:
        task = show if "--check" in arguments else run
        # Hydra reads sys.argv, and with this variable it raises errors instead of printing them.
        sys.argv[1:] = hydra_arguments([word for word in arguments if word != "--check"])
        os.environ["HYDRA_FULL_ERROR"] = "1"
        warnings.filterwarnings("ignore", FUTURE_HYDRA)
        hydra.main(str(CONFIGS), "config", version_base="1.3")(task)()


@short_errors()
def show(composed: DictConfig) -> None:
    """Prints every setting of a job, defaults included."""
    _, config = prepare(composed, HydraConfig.get().overrides.task)
    print(OmegaConf.to_yaml(schema.settings(config)))


@short_errors()
def run(composed: DictConfig) -> None:
    """Runs the only job, or one of a sweep's."""
    settings = HydraConfig.get()
    in_sweep = settings.mode == RunMode.MULTIRUN
    if in_sweep:
        placement.take_gpus(settings)
    job = Job.of(composed, settings.overrides.task)
    folder.check_writable(job.out)
    keep_programs()
    job.join_hosts()
    if in_sweep:
        sweep.run_job(job.at(Path(settings.runtime.output_dir)))
    else:
        job.run(deliver)


class Sweep(Callback):
    """Checks every job before the first starts, and combines their results after the last."""

    @fatal_errors()
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        staging = Path(config.hydra.sweep.dir)
        if not staging.name.startswith(sweep.STAGING):
            raise ValueError("Set the output folder with `out`, not hydra.sweep.dir.")
        folder.check_writable(Path(config.out))
        placement.prepare_local_sweep(config.hydra)
        for overrides in each_job(config.hydra.overrides.task):
            job = hydra.compose(kwargs["config_name"], overrides)
            OmegaConf.copy_cache(config, job)
            if prepare(job, overrides)[1].out != config.out:
                raise ValueError(sweep.ONE_OUT)
        _held.enter_context(sweep.claimed(staging))

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if sys.exception() is not None:  # Hydra 1.4 also calls this while an error unwinds.
            return
        with fatal_errors():
            overrides = config.hydra.overrides.task
            sweep.finish(
                Path(config.hydra.sweep.dir), as_typed(overrides), swept(overrides), deliver
            )
