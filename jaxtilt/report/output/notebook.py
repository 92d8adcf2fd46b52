"""Results in a notebook: as HTML with all text escaped, and as pandas frames."""

from typing import TYPE_CHECKING, Any

from jaxtilt.report.output import page
from jaxtilt.report.result import Result

if TYPE_CHECKING:
    import pandas as pd


def html(result: Result) -> str:
    """The finding, the table and the figures."""
    from jaxtilt.report.drawing.panels import png

    pictures = {figure.name: png(figure) for figure in result.figures}
    if not pictures and result.folder is not None:  # Format 1 has only the pictures.
        files = (result.folder / name for name in result.files if name.endswith(".png"))
        pictures = {file.stem: file.read_bytes() for file in files}
    return page.fragment(result, pictures)


def frame(table: Any) -> "pd.DataFrame":
    """A list of rows, or a dict of columns, as a pandas frame. Nothing else needs pandas."""
    import pandas as pd

    return pd.DataFrame(table)
