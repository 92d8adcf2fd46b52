"""A sweep's start and end, whichever launcher runs its jobs.

Jobs write into a hidden folder under `out`. Only when all have succeeded do they and the combined
report replace what `out` held.
"""

import itertools
import shutil
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from jaxtilt.cli import placement
from jaxtilt.cli.arguments import as_typed
from jaxtilt.cli.errors import short_errors
from jaxtilt.cli.job import deliver, prepare
from jaxtilt.report import load_results
from jaxtilt.report.output import folder, records
from jaxtilt.report.sweep import combine


class Sweep(Callback):
    """Checks every job before the first starts, and combines their results after the last.

    Hydra turns a callback's exceptions into warnings, so both methods exit on an error instead.
    """

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with short_errors():
            if not Path(config.hydra.sweep.dir).name.startswith(".sweep-"):
                raise ValueError("Set the output folder with `out`, not hydra.sweep.dir.")
            folder.check_writable(Path(config.out))
            placement.prepare_local_sweep(config.hydra)
            choices = _choices(config)
            for values in itertools.product(*choices.values()):
                overrides = [f"{key}={value}" for key, value in zip(choices, values, strict=True)]
                fixed = [o for o in config.hydra.overrides.task if o.split("=")[0] not in choices]
                job = hydra.compose(kwargs["config_name"], fixed + overrides)
                OmegaConf.copy_cache(config, job)
                if prepare(job, fixed + overrides)[1].out != config.out:
                    raise ValueError("All jobs of a sweep share one `out`; each gets a subfolder.")

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if sys.exception() is not None:  # Hydra 1.4 also calls this while a job's error unwinds.
            return
        with short_errors():
            out, staging = Path(config.out), Path(config.hydra.sweep.dir)
            jobs = sorted(staging.glob(f"*/{records.RESULTS}"), key=_order)
            if jobs:
                results = {path.parent.name: load_results(path) for path in jobs}
                swept = [key.lstrip("+") for key in as_typed(_choices(config))]
                deliver(out, combine(results, swept), [path.parent for path in jobs])
            shutil.rmtree(staging)


def _order(path: Path) -> tuple[int, str]:
    """Sorts job 10 after job 9."""
    return len(path.parent.name), path.parent.name


def _choices(config: DictConfig) -> dict[str, list[str]]:
    """Each swept key, as it was written, with its values."""
    overrides = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
    return {
        override.get_key_element(): list(override.sweep_string_iterator())
        for override in overrides
        if override.is_sweep_override()
    }
