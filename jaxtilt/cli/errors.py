"""Short messages, in place of tracebacks, for faults that the user can put right."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator

import yaml
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException


class FailedJobsError(RuntimeError):
    """Some jobs of a sweep failed. The others' results have been written."""


CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)
_EXPECTED = (
    ValueError,
    TypeError,
    OSError,
    ImportError,
    MemoryError,
    FloatingPointError,
    FailedJobsError,
    *CONFIG_ERRORS,
)


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Exits with the cause and a non-zero status. JAXTILT_TRACEBACK=1 keeps the traceback."""
    try:
        yield
    except _EXPECTED as error:
        if wants_traceback():
            raise
        print(f"jaxtilt: error: {cause(error)}", file=sys.stderr)
        sys.exit(1)


@contextlib.contextmanager
def fatal_errors() -> Iterator[None]:
    """`short_errors` for Hydra's callbacks, where any exception would become a mere warning."""
    try:
        with short_errors():
            yield
    except Exception:
        traceback.print_exc()
        sys.exit(1)


def wants_traceback() -> bool:
    """Whether the user has asked for tracebacks."""
    return os.environ.get("JAXTILT_TRACEBACK") == "1"


def cause(error: BaseException) -> str:
    """An error's message and notes, less Hydra's own details."""
    message = str(error).split("Config search path:")[0].strip().replace("@_global_", "")
    if isinstance(error, HydraException) and error.__cause__ is not None:
        message += f"\n{error.__cause__}"
    if isinstance(error, UnicodeDecodeError):
        message += "\nA file is not UTF-8 text; save it as such."
    return "\n".join([message, *getattr(error, "__notes__", [])])
