"""Names and curves that several figures use."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxtilt.report import Curve

_LONGEST_NAME = 13


def class_names(classes: Sequence[str], labels: Iterable[int], prefix: str = "") -> list[str]:
    """Names short enough to stand under images. A class that the data lack keeps its number.

    >>> class_names(["cat", "great white shark"], [1, 0, 2], "→ ")
    ['→ great whit…', '→ cat', '→ 2']
    """
    names = (prefix + (classes[label] if label < len(classes) else str(label)) for label in labels)
    return [n if len(n) <= _LONGEST_NAME else f"{n[: _LONGEST_NAME - 1]}…" for n in names]


def reached(label: str, distances: np.ndarray) -> Curve:
    """The share of attacks that succeed within each distance.

    >>> curve = reached("", np.array([2.0, 0.0, np.inf, 1.0]))
    >>> curve.x.tolist(), curve.y.tolist()
    ([1.0, 1.0, 2.0], [0.25, 0.5, 0.75])
    """
    distances = np.sort(distances, axis=None)
    places = np.flatnonzero(np.isfinite(distances) & (distances > 0))
    # The first step has a foot, so that even one image draws a line.
    x, count = distances[np.r_[places[:1], places]], np.r_[places[:1], places + 1]
    return Curve(label, x, count / len(distances), style="steps")
