"""The `jaxtilt` command. Nothing heavy is imported until there is a job to run."""

import sys

from jaxtilt.cli import process
from jaxtilt.cli.catalogue import usage


def main() -> None:
    """Runs the experiment, or the sweep, that `sys.argv` describes."""
    process.configure()
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(usage())
        return
    try:
        if "--redraw" in sys.argv[1:]:
            from jaxtilt.cli.redraw import redraw

            redraw([word for word in sys.argv[1:] if word != "--redraw"])
        else:
            with process.importing():
                from jaxtilt.cli.launch import launch

            launch(sys.argv[1:])
    except KeyboardInterrupt:
        print("jaxtilt: interrupted.", file=sys.stderr)
        sys.exit(130)
