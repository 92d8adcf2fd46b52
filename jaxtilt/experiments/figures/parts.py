"""Names and curves that several figures use."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxtilt.report import Curve

NORM_NAMES = {"l0": "L0", "l2": "L2", "linf": "L∞"}
_LONGEST_NAME = 13


def class_names(classes: Sequence[str], labels: Iterable[int], prefix: str = "") -> list[str]:
    """Names short enough to stand under images. A class that the data lack keeps its number.

    >>> class_names(["cat", "great white shark"], [1, 0, 2], "→ ")
    ['→ great whit…', '→ cat', '→ 2']
    """
    names = (prefix + (classes[label] if label < len(classes) else str(label)) for label in labels)
    return [n if len(n) <= _LONGEST_NAME else f"{n[: _LONGEST_NAME - 1]}…" for n in names]


def reached(label: str, distances: np.ndarray) -> Curve:
    """The share of attacks that succeed within each distance."""
    distances = np.sort(distances, axis=None)
    share = np.arange(1, len(distances) + 1) / len(distances)
    shown = np.isfinite(distances) & (distances > 0)
    return Curve(label, distances[shown], share[shown], style="steps")
