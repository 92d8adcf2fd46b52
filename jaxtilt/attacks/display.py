"""An outcome as tables and a figure."""

import numpy as np

from jaxtilt import norms
from jaxtilt.attacks.outcome import Outcome, Status
from jaxtilt.report import Figure, Histogram, ImageGrid, Result
from jaxtilt.report.figures import Panel

SHOWN_IMAGES = 6
_COLUMNS = ("success", "distance", "steps", "gradients", "queries", "surplus", "blind")


def columns(outcome: Outcome) -> dict[str, object]:
    """The columns of `Outcome.to_pandas`."""
    if np.ndim(outcome.success) != 1:
        raise ValueError("an outcome from vmap has several batches; choose one with `take`")
    logits = np.asarray(outcome.logits)
    return {
        "status": [Status(code).name for code in np.asarray(outcome.status)],
        "prediction": np.where(np.isnan(logits).any(-1), -1, logits.argmax(-1)),
        **{name: np.asarray(getattr(outcome, name)) for name in _COLUMNS},
    }


def as_result(outcome: Outcome) -> Result:
    """How many images ended in each status, their distances, and the first few of them."""
    status, distance = np.asarray(outcome.status), np.asarray(outcome.distance)
    rows = [
        {
            "status": Status(code).name,
            "images": int((status == code).sum()),
            "share": (status == code).mean(),
            "median_distance": norms.median(distance[status == code]),
            "mean_steps": np.asarray(outcome.steps)[status == code].mean(),
        }
        for code in np.unique(status)
    ]
    panels: list[Panel] = []
    if np.isfinite(distance).any():
        panels.append(Histogram(samples={"": distance}, x_label="distance"))
    images = np.asarray(outcome.images[:SHOWN_IMAGES])
    if len(images) and images.ndim in (3, 4):
        notes = [f"{d:.3g}" if np.isfinite(d) else "failed" for d in distance[:SHOWN_IMAGES]]
        panels.append(ImageGrid(rows={"": images}, notes={"": notes}, title="The first images"))
    found = f"The goal is met on {np.sum(outcome.success)} of {len(status)} images."
    return Result(
        title="The outcome of an attack",
        summary=" ".join([found, *outcome.notes]),
        threat_model="",
        rows=rows,
        labels=["status"],
        percent=["share"],
        figures=[Figure("outcome", "A failed search has no distance.", panels)] if panels else [],
    )
