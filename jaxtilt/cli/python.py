"""The command as a function, for scripts and notebooks."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxtilt.report import Result
    from jaxtilt.training import OnEpoch


def run(
    name: str,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    on_epoch: OnEpoch | None = None,
    config_dir: str | os.PathLike[str] | None = None,
) -> Result:
    """Do what ``jaxtilt experiment=NAME`` does, in this process, and return the result.

    It writes the same files, shares the command's cache, and carries on after an interruption as
    the command does. It prints no table, and changes no setting of Python, JAX or Hydra.

    Args:
        name: the experiment, such as "tilt_mlp" or "paper/train".
        overrides: settings by their dotted or nested keys, as in ``{"tilt.k": [40, 400]}``, whose
            text and paths are taken as they are. Or else the words of a command line.
        sweep: for each of these keys, its values. There is a job for each combination, as with
            ``-m``. A list of seeds in `overrides` is a sweep too.
        on_epoch: is called with the metrics of each epoch that is trained, and ``model``, a name
            for the model. One from the cache gives its whole history at once.
        config_dir: a folder with configs of your own, as for ``--config-dir``.

    Returns:
        What `load_results` reads from the output folder, which is ``result.folder``.

    Raises:
        ValueError: if a setting is unknown or bad, before anything runs.
        RuntimeError: if jobs of a sweep failed, after the others' results are written.
    """
    with _state_restored():
        draws = random.getstate()
        from jaxtilt.cli.in_process import run_here

        random.setstate(draws)  # Importing rich draws a number.
        return run_here(name, overrides, sweep, on_epoch, config_dir)


@contextlib.contextmanager
def _state_restored() -> Iterator[None]:
    """Undoes what a job adds to the process, mostly through the libraries that it imports."""
    here, variables = os.fspath(Path.cwd()), set(os.environ)
    searched, configured = here in sys.path, bool(logging.root.handlers)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        if not searched and here in sys.path:
            sys.path.remove(here)
        for name in set(os.environ) - variables:
            del os.environ[name]
        # Any message to absl adds a handler, after which the user's basicConfig would do nothing.
        for handler in [] if configured else logging.root.handlers[:]:
            logging.root.removeHandler(handler)
