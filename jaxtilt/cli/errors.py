"""Short messages, in place of tracebacks, for faults that the user can put right."""

import contextlib
import os
import sys
from collections.abc import Iterator

import yaml
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

_EXPECTED = (
    ValueError,
    TypeError,
    OSError,
    ImportError,
    MemoryError,
    FloatingPointError,
    HydraException,
    OmegaConfBaseException,
    yaml.YAMLError,
)


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Exits with the cause and a non-zero status. JAXTILT_TRACEBACK=1 keeps the traceback."""
    try:
        yield
    except _EXPECTED as error:
        if os.environ.get("JAXTILT_TRACEBACK") == "1":
            raise
        message = str(error).split("Config search path:")[0].strip()
        message = message.replace("@_global_", "")
        if isinstance(error, HydraException) and error.__cause__ is not None:
            message += f"\n{error.__cause__}"
        if isinstance(error, UnicodeDecodeError):
            message += "\nA file is not UTF-8 text; save it as such."
        notes = getattr(error, "__notes__", [])
        print(f"jaxtilt: error: {message}", *notes, sep="\n", file=sys.stderr)
        sys.exit(1)
