"""Settings of the Python process that suit the command, and that a library must not touch."""

import atexit
import contextlib
import gc
import io
import signal
import sys
import threading
from collections.abc import Iterator


def configure() -> None:
    """Sets the output's encoding, the garbage collector and the handling of Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows, or the C locale, has no ε.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # Imports and tracing make millions of objects that stay, and Python would keep sifting them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = _repeat_interrupt


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """What the first imports make stays for good, so the garbage collector need not see it."""
    if "jax" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def _repeat_interrupt(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in JAX's garbage collection callback."""
    if isinstance(ignored.exc_value, KeyboardInterrupt):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(ignored)
