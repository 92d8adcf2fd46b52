"""The figures of `evaluate`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtilt.attacks import Outcome
from jaxtilt.core.images import as_float
from jaxtilt.data import Split
from jaxtilt.evaluation import accuracy_curve
from jaxtilt.experiments.figures.parts import class_names
from jaxtilt.norms import NORMS, as_norm
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Row

_EXAMPLES = 8


class Evaluated(NamedTuple):
    """One evaluation. `name` is short enough for a file's arrays; `label` is for people."""

    name: str
    label: str
    norm: str
    rows: list[Row]
    outcome: Outcome


class Studied(NamedTuple):
    """A model, the images that it was attacked on with their labels, and its evaluations."""

    name: str
    sample: Split
    classes: Sequence[str]
    predictions: np.ndarray
    measured: list[Evaluated]


def curves(studies: list[Studied]) -> list[Figure]:
    """Accuracy against ε, with a curve for each model, unless there is only one ε."""

    def curve(study: Studied, norm: str) -> Curve:
        name = study.name if len(studies) > 1 else "evaluate"
        measured = [one for one in study.measured if one.norm == norm]
        if bounded:
            return Curve.through(name, [one.rows[-1] for one in measured], "epsilon", "accuracy")
        return Curve(name, *accuracy_curve(measured[0].outcome.distance), style="steps")

    first = studies[0].measured
    bounded = "epsilon" in first[0].rows[0]
    if bounded and len(first) == 1:
        return []
    norms = dict.fromkeys(one.norm for one in first)
    return _against_epsilon({norm: [curve(study, norm) for study in studies] for norm in norms})


def stored_curves(per_image: Mapping[str, ArrayLike]) -> list[Figure]:
    """`curves`, from the smallest distances that a run of one model stored."""
    found = {norm: per_image.get(f"{norm}_distance") for norm in NORMS}
    return _against_epsilon(
        {
            norm: [Curve("evaluate", *accuracy_curve(np.asarray(distances)), style="steps")]
            for norm, distances in found.items()
            if distances is not None
        }
    )


def _against_epsilon(by_norm: Mapping[str, list[Curve]]) -> list[Figure]:
    panels = [
        Curves(curves=own, x_label=f"ε in {as_norm(norm).label}", y_label="accuracy", percent=True)
        for norm, own in by_norm.items()
    ]
    caption = "Accuracy against the size of the perturbation allowed."
    return [Figure("curves", caption, panels)] if panels else []


def examples(studies: list[Studied]) -> list[Figure]:
    """Some attacked images of each model."""
    caption = "Attacked images with their predictions, and each change at full contrast."
    if len(studies) == 1:
        return [Figure("examples", caption, [_grid(studies[0])])]
    return [
        Figure(f"examples_{place}", f"{study.name}. {caption}", [_grid(study)])
        for place, study in enumerate(studies)
    ]


def _grid(study: Studied) -> ImageGrid:
    """The images that were fooled most often, and were not wrong to begin with."""
    measured, sample, classes = study.measured, study.sample, study.classes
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
    return ImageGrid(rows=rows, columns=columns, notes=notes, signed=signed)
