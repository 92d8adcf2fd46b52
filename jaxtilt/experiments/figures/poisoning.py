"""The figures of `poisoning`, after the paper's Figure 5."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxtilt.backdoors.signals import Backdoor
from jaxtilt.core.images import as_float
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.backdoors import Pattern
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Row


def pictures(
    patterns: Sequence[Pattern],
    backdoors: Sequence[Backdoor],
    dataset: Dataset,
    ratios: Sequence[float],
) -> Figure:
    """The first few patterns and signals, and training images that carry one."""
    images, first = dataset.train.images[-5:], backdoors[0]
    pictured = [pattern for pattern in patterns[:5] if pattern is not None]
    shown = {"pattern": np.stack(pictured)} if pictured else {}
    shown["signal"] = np.stack([backdoor.direction for backdoor in backdoors[:5]])
    multiples = sorted(ratios)[:: math.ceil(len(ratios) / 5)]
    panels = [
        ImageGrid(rows=shown, signed=["signal"], title="Signals, magnified"),
        ImageGrid(
            rows={"clean": as_float(images), "corrupted": first.corrupt(images)}, title="At 1×ε"
        ),
        ImageGrid(
            rows={
                f"image {i + 1}": np.concatenate(
                    [first.corrupt(images[i : i + 1], r) for r in multiples]
                )
                for i in range(min(2, len(images)))
            },
            columns=[f"{ratio:g}×ε" for ratio in multiples],
            title="At other strengths",
        ),
    ]
    return Figure("signals", "The backdoor signals, and images that carry the first one.", panels)


def curves(groups: Mapping[str, Sequence[Row]]) -> Figure:
    """Accuracy and success against the signal's strength, with a curve for each group."""

    def curve(name: str, rows: Sequence[Row], column: str) -> Curve:
        ratios = sorted({row["ratio"] for row in rows})
        values = np.array([[row[column] for row in rows if row["ratio"] == r] for r in ratios])
        mean, spread = values.mean(1), values.std(1)
        return Curve(name, ratios, mean, (mean - spread).clip(0), (mean + spread).clip(0, 1))

    panels = [
        Curves(
            curves=[
                curve(name, [row for row in rows if row["eight_bit"] == eight_bit], column)
                for name, rows in groups.items()
            ],
            x_label="signal strength, in multiples of ε",
            y_label=label,
            title="Rounded to 8 bits" if eight_bit else "Unrounded",
            percent=True,
        )
        for eight_bit in (False, True)
        for column, label in (("accuracy", "accuracy"), ("target_rate", "sent to the target"))
    ]
    caption = "Corrupted test images: the mean over signals, with one standard deviation."
    return Figure("backdoor", caption, panels, columns=2)
