"""The figures of `audit`."""

import math
from collections.abc import Mapping

from jaxtilt.auditing import Audit
from jaxtilt.auditing.plots import panels
from jaxtilt.report import Figure


def spectra(
    gradients: Mapping[str, Audit], weights: Mapping[str, Audit], shape: tuple[int, ...]
) -> list[Figure]:
    """The audit of each version of a model, and those of the first and the suspicious layers."""
    reading = (
        "Each point is one pattern, from the rarest on the left to the commonest on the right. A "
        "hidden weakness shows as a rise above the trend, usually at the left."
    )
    figures = [
        Figure(
            f"gradients_{name.split()[-1]}",
            f"The whole model, {name}. {reading if not place else ''}",
            panels(audit, name.capitalize()),
        )
        for place, (name, audit) in enumerate(gradients.items())
    ]
    for place, (name, audit) in enumerate(weights.items()):
        if audit.verdict != "passed" or not place:
            picture = shape if audit.directions.shape[1:] == (math.prod(shape),) else None
            caption = f"The weights of {name}, as received."
            figures.append(Figure(f"weights_{place}", caption, panels(audit, name, picture)))
    return figures
