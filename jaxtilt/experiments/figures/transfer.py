"""The figure of `transfer`."""

import numpy as np

from jaxtilt.report import Figure, HeatMap, Row


def matrices(rows: list[Row], radius: str) -> Figure:
    """A matrix for each method, with a row for each surrogate and a column for each victim."""
    methods, surrogates, victims = (
        list(dict.fromkeys(row[label] for row in rows))
        for label in ("method", "surrogate", "victim")
    )
    cells = {(row["method"], row["surrogate"], row["victim"]): row for row in rows}

    def matrix(method: str, column: str) -> np.ndarray:
        values = [
            [cells[method, one, other].get(column) for other in victims] for one in surrogates
        ]
        return np.array(values, float)

    panels = [
        HeatMap(
            values=matrix(method, "fooled"),
            deviations=(matrix(method, "fooled_high") - matrix(method, "fooled_low")) / 2,
            x_ticks=victims,
            y_ticks=surrogates,
            x_label="victim",
            y_label="surrogate",
            title=method,
            percent=True,
            limits=(0, 1),
        )
        for method in methods
    ]
    caption = (
        f"The share of each victim's correctly classified images that fool it, within {radius}, "
        "and half the width of the 95% interval. The diagonal is a white-box attack."
    )
    return Figure("transfer", caption, panels, columns=2)
