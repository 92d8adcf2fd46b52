"""An audit as a figure: sensitivity against variance, and the suspect directions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxtilt.auditing.findings import Audit
from jaxtilt.report import Result
from jaxtilt.report.figures import Curve, Curves, Figure, ImageGrid, Panel

# The logarithmic axes end at these shares of the largest variance and the strongest response.
LEAST_VARIANCE = 1e-9
LEAST_RESPONSE = 1e-5


def plot_audit(audit: Audit, path: str | Path, shape: Sequence[int] | None = None) -> None:
    """Write an audit's figure as a PNG, or as a PDF if `path` ends so.

    A dense layer's directions need the images' `shape`.
    """
    # Matplotlib is slow to import, so it waits until a figure is drawn.
    from jaxtilt.report.drawing.panels import pdf, png

    file = Path(path).expanduser()
    draw = pdf if file.suffix.lower() == ".pdf" else png
    file.write_bytes(draw(Figure("audit", "", panels(audit, "Audit", shape))))


def as_result(audits: Mapping[str, Audit], summary: str = "") -> Result:
    """A row for each named audit, and figures of the first and of those that did not pass."""
    rows = [
        {
            "name": name,
            "verdict": audit.verdict,
            "score": audit.score,
            "threshold": audit.threshold,
            "suspects": audit.suspects.sum(),
            "components": audit.suspects.size,
        }
        | ({} if audit.images_needed is None else {"images_needed": audit.images_needed})
        for name, audit in audits.items()
    ]
    figures = [
        Figure(name, "A hidden weakness shows as a rise above the trend.", panels(audit, name))
        for place, (name, audit) in enumerate(audits.items())
        if audit.verdict != "passed" or not place
    ]
    return Result(
        title="Audit", summary=summary, threat_model="", rows=rows, labels=["name"], figures=figures
    )


def panels(audit: Audit, title: str, shape: Sequence[int] | None = None) -> list[Panel]:
    """The spectrum and, if they can be shown as pictures, the suspect directions."""
    # Pixels that never change have no place on a logarithmic axis, so they go to its left end.
    floor = audit.variances[audit.variances > LEAST_VARIANCE * audit.variances[0]].min() / 2
    variances = np.maximum(audit.variances, floor)
    spectrum = np.maximum(audit.spectrum, audit.spectrum.max() * LEAST_RESPONSE)
    curves = [Curve("every direction", variances, spectrum, style="line")]
    if audit.verdict == "suspicious":
        curves.append(Curve("suspect", variances, np.where(audit.suspects, spectrum, np.nan)))
    doubt = ", too few images to tell" if audit.verdict == "cannot tell" else ""
    shown: list[Panel] = [
        Curves(
            curves=curves,
            title=f"{title}: score {audit.score:.3g}, limit {audit.threshold:g}{doubt}",
            x_label="how much the data vary in a direction",
            y_label="how strongly the model responds",
            log_x=True,
            log_y=True,
        )
    ]
    directions = audit.directions if shape is None else audit.directions.reshape(-1, *shape)
    if len(directions) and directions.ndim > 2 and directions.shape[3:] in ((), (1,), (3,)):
        shown.append(ImageGrid(rows={"": directions}, signed=[""], title="Suspect directions"))
    return shown
