"""The figures of a comparison of attacks."""

from collections.abc import Sequence

import numpy as np

from jaxtilt.core.images import as_float
from jaxtilt.experiments.figures.parts import class_names, reached
from jaxtilt.experiments.measures.comparison import EXAMPLE_TARGETS, Comparison
from jaxtilt.norms import NORMS
from jaxtilt.report import Curve, Curves, Figure, ImageGrid

# A comparison counts the pixels that change, however many of their channels do.
UNITS = {name: norm.label for name, norm in NORMS.items()} | {"l0": "L0 (pixels)"}


def comparison_figures(comparison: Comparison, classes: Sequence[str]) -> list[Figure]:
    """Example images, and success against distance."""
    return [_examples(comparison, classes), _curves(comparison)]


def _examples(comparison: Comparison, classes: Sequence[str]) -> Figure:
    clean = np.asarray(as_float(comparison.images[:1]))
    targets = comparison.targets[0, :EXAMPLE_TARGETS]
    rows, notes = {}, {}
    for name, one in comparison.measured.items():
        label = "\n".join(name.split("_"))
        distances = one.distances[0, :EXAMPLE_TARGETS]
        rows[label] = np.concatenate([clean, one.examples])
        notes[label] = ["", *(f"{d:.3g}" if np.isfinite(d) else "failed" for d in distances)]
    columns = ["clean", *class_names(classes, targets, "→ ")]
    caption = "One image, sent to wrong classes by each attack, with the distance below it."
    return Figure("examples", caption, [ImageGrid(rows=rows, columns=columns, notes=notes)])


def _curves(comparison: Comparison) -> Figure:
    curves: dict[str, list[Curve]] = {}
    for name, one in comparison.measured.items():
        curves.setdefault(one.norm, []).append(reached(name, one.distances))
    panels = [
        Curves(curves=group, x_label=UNITS[norm], y_label="targets reached", percent=True)
        for norm, group in curves.items()
    ]
    caption = "The share of all pairs of an image and a target that is reached within a distance."
    return Figure("curves", caption, panels)
