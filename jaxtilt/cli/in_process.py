"""The work of `jaxtilt.run`: from Python values to jobs, which run in this process."""

import dataclasses
import itertools
import os
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils

from jaxtilt.cli import sweep as sweeps
from jaxtilt.cli.arguments import each_job, flatten, hydra_arguments, swept
from jaxtilt.cli.composition import compose
from jaxtilt.cli.errors import CONFIG_ERRORS, FailedJobsError, cause
from jaxtilt.cli.job import Job
from jaxtilt.core.progress import progress
from jaxtilt.report import Result, load_results
from jaxtilt.report.output import folder
from jaxtilt.training import OnEpoch

_SWEEP_FLAGS = ("-m", "--multirun")


def run_here(
    name: str,
    overrides: Mapping[str, Any] | Sequence[str],
    sweep: Mapping[str, Iterable[Any]] | None,
    on_epoch: OnEpoch | None,
    config_dir: str | os.PathLike[str] | None,
) -> Result:
    """`jaxtilt.run`, less the care for the caller's state."""
    try:
        words, in_sweep = _command_line(name, overrides, sweep)
        configs = None if config_dir is None else _existing(config_dir)
        lines = each_job(words) if in_sweep else [words]
        jobs = [Job.of(compose(line, configs), line) for line in lines]
    except CONFIG_ERRORS as error:
        raise ValueError(cause(error)) from None
    if any(job.config.distributed for job in jobs) and not jax.distributed.is_initialized():
        raise ValueError("In Python, call jax.distributed.initialize yourself, first.")
    out = _out(jobs)
    folder.check_writable(out)
    jobs = [dataclasses.replace(job.at(out), asked_out=str(out)) for job in jobs]
    if in_sweep:
        _run_sweep(jobs, swept(words), on_epoch)
    else:
        jobs[0].run(folder.write, on_epoch)
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("written")
    return load_results(out)


def _run_sweep(jobs: list[Job], keys: Sequence[str], on_epoch: OnEpoch | None) -> None:
    """Empties `jobs`, since each holds on to the model that it has opened."""
    staging, overrides = jobs[0].out / f"{sweeps.STAGING}{uuid.uuid4().hex}", jobs[0].overrides
    first_error = None
    with sweeps.claimed(staging):
        with progress("sweeping", len(jobs), "job") as bar:
            for number in range(len(jobs)):
                error = sweeps.run_job(jobs.pop(0).at(staging / str(number)), on_epoch)
                first_error = first_error or error
                bar.update()
        try:
            sweeps.finish(staging, overrides, keys, folder.write)
        except FailedJobsError as failed:
            raise failed from first_error


def _command_line(
    name: str,
    overrides: Mapping[str, Any] | Sequence[str] | None,
    sweep: Mapping[str, Iterable[Any]] | None,
) -> tuple[list[str], bool]:
    """Hydra's overrides, and whether they are a sweep's."""
    varied = _plain(sweep or {})
    if isinstance(overrides, Mapping):
        settings = _plain(overrides)
        if isinstance(settings.get("seed"), list):
            varied = {"seed": settings.pop("seed"), **varied}
        words = list(flatten(settings))
    elif isinstance(overrides, str) or not all(isinstance(word, str) for word in overrides or ()):
        raise TypeError('overrides is a dict, as in {"seed": 1}, or a list, as in ["seed=1"].')
    else:
        words = list(overrides or ())
    for word in words:
        if word.startswith(("-", "hydra.", "hydra/")) and word not in _SWEEP_FLAGS:
            raise ValueError(f"{word} is for the command. run() does all its work in this process.")
    words += [_alternatives(key, values) for key, values in varied.items()]
    in_sweep = bool(varied) or any(flag in words for flag in _SWEEP_FLAGS)
    arguments = hydra_arguments([f"experiment={name}", *words, *(["-m"] if in_sweep else [])])
    return [word for word in arguments if word not in _SWEEP_FLAGS], in_sweep


def _alternatives(key: str, values: object) -> str:
    if not isinstance(values, list) or not values or any(isinstance(v, dict) for v in values):
        raise ValueError(f"To sweep over {key}, give a list of its values; got {values!r}.")
    assignments = [next(flatten({key: value})).partition("=") for value in values]
    return f"{assignments[0][0]}={','.join(value for _, _, value in assignments)}"


def _plain(value: Any) -> Any:
    """A setting as YAML could hold it, with nothing in its text for OmegaConf to interpolate."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, str | os.PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(os.fspath(value)))
    if isinstance(value, Fraction):
        return float(value)
    if hasattr(value, "tolist") and not isinstance(value, type):  # From NumPy, JAX or pandas.
        return _plain(value.tolist())
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
        return [_plain(item) for item in value]
    if callable(value) and "<" not in getattr(value, "__qualname__", "<"):
        return f"{value.__module__}.{value.__qualname__}"
    raise TypeError(
        f"A setting cannot be a {type(value).__name__}. Give numbers, text, paths and lists or, "
        "for a _target_, a class or function that is defined at the top of a module."
    )


def _existing(config_dir: str | os.PathLike[str]) -> Path:
    path = Path(config_dir).expanduser().absolute()
    if not path.is_dir():
        raise FileNotFoundError(f"config_dir={config_dir} is not a folder.")
    return path


def _out(jobs: Sequence[Job]) -> Path:
    """The output folder. Calls may come within a second, which is all that the default names."""
    given = {word for job in jobs for word in job.overrides if word.startswith("out=")}
    if len(given) > 1:
        raise ValueError(sweeps.ONE_OUT)
    out = jobs[0].out
    if given or not re.fullmatch(r"[\d-]+_[\d-]+", out.name):
        return out
    numbered = (out.with_name(f"{out.name}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([out], numbered) if not path.exists())
