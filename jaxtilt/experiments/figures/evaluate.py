"""The figures of `evaluate`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtilt.attacks import Outcome
from jaxtilt.core.images import as_float
from jaxtilt.data import Split
from jaxtilt.evaluation import accuracy_curve
from jaxtilt.experiments.figures.parts import class_names
from jaxtilt.norms import as_norm
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Row

_EXAMPLES = 8


class Evaluated(NamedTuple):
    """One evaluation. `name` is short enough for a file's arrays; `label` is for people."""

    name: str
    label: str
    norm: str
    rows: list[Row]
    outcome: Outcome


def curves(measured: list[Evaluated]) -> list[Figure]:
    """Accuracy against ε, unless there is only one."""

    def panel(curve: Curve, norm: str) -> Curves:
        x_label = f"ε in {as_norm(norm).label}"
        return Curves(curves=[curve], x_label=x_label, y_label="accuracy", percent=True)

    rows = [one.rows[-1] for one in measured]
    if "epsilon" in rows[0]:
        if len(rows) == 1:
            return []
        panels = [panel(Curve.through("evaluate", rows, "epsilon", "accuracy"), measured[0].norm)]
    else:
        panels = [
            panel(Curve("evaluate", *accuracy_curve(one.outcome.distance), style="steps"), one.norm)
            for one in measured
        ]
    return [Figure("curves", "Accuracy against the size of the perturbation allowed.", panels)]


def examples(measured: list[Evaluated], sample: Split, classes: Sequence[str]) -> Figure:
    """The images that were fooled most often, and were not wrong to begin with."""
    distances = np.array([one.outcome.distance for one in measured])
    fooled = (np.isfinite(distances) & (distances > 0)).sum(0)
    shown = np.argsort(-fooled, kind="stable")[:_EXAMPLES]
    clean = np.asarray(as_float(sample.images[shown]))
    rows, notes, signed = {"clean": clean}, {}, []
    for one, distance in zip(measured, distances, strict=True):
        images, change = one.outcome.images[shown], f"change\n({one.label})"
        rows |= {one.label: images, change: images - clean}
        notes[one.label] = class_names(classes, one.outcome.logits[shown].argmax(-1), "→ ")
        notes[change] = [f"{d:.3g}" if np.isfinite(d) else "held" for d in distance[shown]]
        signed.append(change)
    columns = class_names(classes, sample.labels[shown])
    caption = "Attacked images with their predictions, and each change at full contrast."
    return Figure(
        "examples", caption, [ImageGrid(rows=rows, columns=columns, notes=notes, signed=signed)]
    )
