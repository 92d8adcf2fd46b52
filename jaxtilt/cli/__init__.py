"""The `jaxtilt` command. Nothing heavy is imported until there is a job to run."""

import atexit
import gc
import io
import sys

from jaxtilt.cli.catalogue import usage


def main() -> None:
    """Runs the experiment, or the sweep, that `sys.argv` describes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal or pipe can take an ε.
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(usage())
        return
    # Imports and tracing make millions of objects that stay, and Python would keep sifting them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        from jaxtilt.cli.launch import launch

        launch(sys.argv[1:])
    except KeyboardInterrupt:
        print("jaxtilt: interrupted.", file=sys.stderr)
        sys.exit(130)
