"""`jaxtilt --redraw RUN`: a finished run's figures, drawn again from what it stored."""

from collections.abc import Sequence
from pathlib import Path

from jaxtilt.cli.errors import short_errors
from jaxtilt.report import load_results

_OUT = "out="
_DEFAULT_FOLDER = "redrawn"


@short_errors()
def redraw(arguments: Sequence[str]) -> None:
    """Draws the figures of the one run in `arguments`, into `out=` or else a folder within it."""
    outs = [word.removeprefix(_OUT) for word in arguments if word.startswith(_OUT)]
    runs = [word for word in arguments if not word.startswith(_OUT)]
    if len(runs) != 1:
        raise ValueError("Give one run to redraw, as in jaxtilt --redraw runs/a out=figures.")
    result = load_results(runs[0])
    out = outs[-1] if outs else Path(result.folder or runs[0], _DEFAULT_FOLDER)
    print(*result.draw(out), sep="\n")
