"""The figures of `audit`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxtilt.auditing import Audit
from jaxtilt.auditing.plots import panels
from jaxtilt.report import Figure
from jaxtilt.report.figures import Bars, ImageGrid, Panel
from jaxtilt.trojans import Finding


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


def backdoor_evidence(found: Finding, left: Finding | None) -> Figure:
    """Each class's score, also after a removal, and the trigger unless the model passed."""
    scores = {"before" if left else "score": found.scores}
    if left is not None:
        after = dict(zip(left.classes, left.scores, strict=True))
        scores["cleaned"] = np.array([after.get(number, np.nan) for number in found.classes])
    shown: list[Panel] = [
        Bars(
            categories=[_name(number, found.names) for number in found.classes],
            series=scores,
            y_label="backdoor score",
            title=f"Each class: highest score {found.score:.3g}, limit {found.threshold:g}",
        )
    ]
    caption = (
        "How much more easily a trigger reaches each class than any other. A backdoor's target "
        "stands out. A class that no trigger reaches scores 0."
    )
    if found.verdict != "passed" and _can_be_shown(found.picture):
        title = f"The recovered trigger ({found.family})"
        shown.append(ImageGrid(rows={"": found.picture[None]}, title=title))
        caption += (
            " The trigger is drawn on grey, at full contrast. It is what the model responds to "
            "most, which may be only a likeness of the one that was planted."
        )
    return Figure("backdoor", caption, shown)


def triggered(
    rows: Mapping[str, tuple[np.ndarray, np.ndarray]], names: Sequence[str]
) -> list[Figure]:
    """Each row's images with a model's answers under them, if they can be shown as pictures."""
    pictures = {label: images for label, (images, _) in rows.items()}
    if not all(_can_be_shown(images[0]) for images in pictures.values()):
        return []
    notes = {
        label: [_name(answer, names) for answer in answers] for label, (_, answers) in rows.items()
    }
    caption = "Test images without and with the recovered trigger, and each model's answers."
    return [Figure("triggered", caption, [ImageGrid(rows=pictures, notes=notes)])]


def _name(number: int, names: Sequence[str]) -> str:
    return names[number] if number < len(names) else str(number)


def _can_be_shown(image: np.ndarray) -> bool:
    return image.ndim > 1 and image.shape[2:] in ((), (1,), (3,))
