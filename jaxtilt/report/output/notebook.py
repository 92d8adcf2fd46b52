"""Results in a notebook."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def frame(table: Any) -> "pd.DataFrame":
    """A list of rows, or a dict of columns, as a pandas frame. Nothing else needs pandas."""
    import pandas as pd

    return pd.DataFrame(table)
