"""Algorithm 1's results on a model, before and after it is tilted."""

from collections.abc import Sequence

import numpy as np

from jaxtilt.experiments.figures.parts import class_names
from jaxtilt.experiments.measures.fragility import EXAMPLES, Fragility
from jaxtilt.report import ImageGrid


def attacked_images(original: Fragility, tilted: Fragility, classes: Sequence[str]) -> ImageGrid:
    """The same images as attacked on each model, with the perturbations at full contrast."""
    rows, signed = {"clean image": original.clean}, []
    notes = {"clean image": class_names(classes, original.sources[:EXAMPLES], "→ ")}
    for name, model in (("original", original), ("tilted", tilted)):
        fooled, change = f"fools the\n{name} model", f"perturbation\n({name})"
        rows |= {fooled: model.adversarial, change: model.adversarial - model.clean}
        distances = model.distances[:EXAMPLES]
        targets = class_names(classes, model.targets[:EXAMPLES], "→ ")
        notes[fooled] = np.where(np.isfinite(distances), targets, "failed").tolist()
        notes[change] = [f"L2 = {d:.2g}" if np.isfinite(d) else "" for d in distances]
        signed.append(change)
    return ImageGrid(rows=rows, title="Adversarial examples", signed=signed, notes=notes)
