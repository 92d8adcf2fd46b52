"""The jobs' own curves on shared axes: one for each setting, with a band over its seeds."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from jaxtilt.report.figures import Curve, Curves, Figure
from jaxtilt.report.rows import SEED, Row, name_of, telling, union, values_of

# More than this cannot be told apart, and each job's report has its own.
MOST_CURVES = 14
# Staircases over thousands of images are averaged at no more than this many places.
MOST_STEPS = 500
# One panel, by the setting and then by the seed.
_Versions = dict[tuple[object, ...], dict[object, Curves]]


def figures(jobs: Mapping[str, Sequence[Figure]], settings: Mapping[str, Row]) -> list[Figure]:
    """For each figure that the jobs have, its panels of curves, laid over each other."""
    keys = telling(list(settings.values()), (k for k in union(settings.values()) if k != SEED))
    names = {values_of(values, keys): name_of(values, keys) for values in settings.values()}
    # By the figure's name, and then by the panel's axes and its place among those that share them.
    found: dict[str, dict[object, _Versions]] = defaultdict(dict)
    for job, own in jobs.items():
        setting, seed = values_of(settings[job], keys), settings[job].get(SEED)
        for figure in own:
            seen = Counter[object]()
            for panel in (panel for panel in figure.panels if isinstance(panel, Curves)):
                axes = panel.x_label, panel.y_label
                versions = found[figure.name].setdefault((axes, seen[axes]), {})
                versions.setdefault(setting, {}).setdefault(seed, panel)
                seen[axes] += 1

    overlaid = []
    for name, panels in found.items():
        joined = [
            _panel([(names[setting], list(seeds.values())) for setting, seeds in versions.items()])
            for versions in panels.values()
        ]
        lacking = [job for job, own in jobs.items() if name not in (figure.name for figure in own)]
        if lacking and len(jobs) - len(lacking) == 1:
            continue
        if legible := [panel for panel in joined if 0 < len(panel.curves) <= MOST_CURVES]:
            caption = (
                f"The curves of each job's figure “{name}”. With several seeds, each is their mean "
                "and its band spans one sample deviation."
            )
            if lacking:
                caption += f" These have no such curves: {', '.join(lacking)}."
            overlaid.append(Figure(f"all_{name}", caption, legible))
    return overlaid


def _panel(settings: Sequence[tuple[str, Sequence[Curves]]]) -> Curves:
    """One panel, from its version under each seed of each named setting."""
    everything = [panel for _, seeds in settings for panel in seeds]
    means = [(name, _over_seeds(seeds)) for name, seeds in settings]
    curves: list[Curve] = []
    for name, own in means:
        for place, curve in enumerate(own):
            # Such as the original's, in a sweep over tilts.
            is_shared = len(own) > 1 or len(means) == 1
            if is_shared and all(
                place < len(other) and _same(curve, other[place]) for _, other in means
            ):
                curves += [curve] if own is means[0][1] else []
            else:
                label = f"{name}: {curve.label}" if len(own) > 1 else name
                curves.append(dataclasses.replace(curve, label=label))
    first = everything[0]
    title = first.title if len({panel.title for panel in everything}) == 1 else ""
    return dataclasses.replace(first, curves=curves, title=title, levels=None)


def _over_seeds(panels: Sequence[Curves]) -> list[Curve]:
    """A panel's curves and levels, each averaged over seeds, if the seeds have the same ones."""
    lines = [_lines(panel) for panel in panels]
    if len({len(own) for own in lines}) > 1:
        return []
    means = (_mean(versions) for versions in zip(*lines, strict=True))
    return [curve for curve in means if curve is not None]


def _lines(panel: Curves) -> list[Curve]:
    """The curves, and then the levels as curves, so that they can have bands too."""
    x = np.concatenate([[], *(np.asarray(curve.x, float) for curve in panel.curves)])
    levels = (panel.levels or {}) if len(x) else {}
    return [
        *panel.curves,
        *(Curve(name, [x.min(), x.max()], [y, y], style="dashed") for name, y in levels.items()),
    ]


def _mean(curves: Sequence[Curve]) -> Curve | None:
    first = curves[0]
    # After a colon, a label gives figures that hold for one seed only.
    label = first.label.partition(": ")[0]
    if len(curves) == 1:
        return dataclasses.replace(first, label=label)
    if first.style == "steps":
        x = np.unique(np.concatenate([np.asarray(curve.x, float) for curve in curves]))
        x = x[np.linspace(0, len(x) - 1, min(len(x), MOST_STEPS)).round().astype(int)]
        values = np.array([_step_at(curve, x) for curve in curves])
    elif all(np.array_equal(curve.x, first.x) for curve in curves):
        x, values = np.asarray(first.x, float), np.array([curve.y for curve in curves], float)
    else:
        return None
    with np.errstate(invalid="ignore"):
        mean, spread = values.mean(0), values.std(0, ddof=1)
    return Curve(label, x, mean, mean - spread, mean + spread, first.style)


def _step_at(curve: Curve, x: np.ndarray) -> np.ndarray:
    """A staircase's heights. One with no steps, where every search failed, stays at zero."""
    heights = np.asarray(curve.y, float)
    if not len(heights):
        return np.zeros(len(x))
    return heights[np.maximum(np.searchsorted(np.asarray(curve.x, float), x, "right") - 1, 0)]


def _same(first: Curve, second: Curve) -> bool:
    pairs = ((first.x, second.x), (first.y, second.y))
    return first.label == second.label and all(
        np.array_equal(np.asarray(a, float), np.asarray(b, float), equal_nan=True) for a, b in pairs
    )
