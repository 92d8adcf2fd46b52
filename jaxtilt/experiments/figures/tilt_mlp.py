"""The figures of `tilt_mlp`: the paper's Figures 2 and 3, and the trade-offs."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

from jaxtilt.core.shapes import PyTree
from jaxtilt.cpu.once import FEW_VALUES, jit_once
from jaxtilt.data import Dataset
from jaxtilt.experiments.figures.fragility import attacked_images
from jaxtilt.experiments.figures.parts import reached
from jaxtilt.experiments.measures import fragility
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Curve, Curves, Figure, HeatMap, Row
from jaxtilt.tilting.layer import weights_in_bases


def examples(
    original: fragility.Fragility,
    tilted: fragility.Fragility,
    before: Row,
    after: Row,
    data: Dataset,
) -> Figure:
    """The same attack on both models, whose rows are `before` and `after`."""
    curves = [
        reached(
            f"{row['model']}: {row['accuracy']:.1%} accurate, median {m.median:.2g}", m.distances
        )
        for row, m in ((before, original), (after, tilted))
    ]
    success = Curves(
        curves=curves,
        title="How much it takes to fool each model",
        x_label="size of the perturbation (L2)",
        y_label="images sent to the target class",
        log_x=True,
        percent=True,
    )
    return Figure(
        "examples",
        f"The same attack on the original and on the tilted model (k={after['k']:g}, "
        f"d={after['d']}), as in the paper's Figure 3. Arrows give the predictions, and "
        f"perturbations are at full contrast. The curves cover {len(original.distances)} images.",
        [attacked_images(original, tilted, data.classes), success],
    )


def trade_offs(rows: Sequence[Row], x: str, other: str) -> list[Figure]:
    """Accuracy and distance against `x`, if it has several values, with a curve per `other`."""
    original, *tilted = rows
    if len({row[x] for row in tilted}) < 2:
        return []
    groups: dict[str, list[Row]] = {}
    for row in tilted:
        label = f"{row.get('directions', 'tilted')}, {other}={row[other]:g}"
        groups.setdefault(label, []).append(row)
    panels = [
        Curves(
            curves=[Curve.through(label, group, x, y) for label, group in groups.items()],
            title=title,
            x_label=x,
            y_label=y_label,
            levels={"original": original[y]},
            log_x=min(row[x] for row in tilted) > 0,
            log_y=y == "median_l2",
            percent=y == "accuracy",
        )
        for y, y_label, title in (
            ("accuracy", "accuracy", "Natural images"),
            ("median_l2", "median L2", "Distance to the target class"),
        )
    ]
    caption = f"Accuracy and median distance against {x}. Bands are 95% intervals over images."
    return [Figure(f"against_{x}", caption, panels)]


def weights(original: PyTree, tilted: PyTree, layer: str, basis: Basis, d: int) -> Figure:
    """A layer's matrix in the PCA bases, and the corner that the tilt overwrites."""
    before, after = jax.device_get(_magnitudes(original, tilted, layer, basis))
    outputs, inputs = after.shape
    scale = float(before["standard"].mean())
    height, width = min(2 * d + 1, outputs), min(2 * d + 1, inputs)

    def whole(name: str, title: str, x_label: str, y_label: str) -> HeatMap:
        return HeatMap(
            values=before[name],
            title=title,
            x_label=x_label,
            y_label=y_label,
            log=True,
            limits=(scale * 0.7, scale * 5),
            box=(0, inputs - d, d, d) if name == "pca" else None,
        )

    def corner(values: np.ndarray, title: str) -> HeatMap:
        return HeatMap(
            values=values[:height, -width:],
            title=title,
            x_label=f"last {width} input components",
            y_label=f"first {height} output components",
            log=True,
            limits=(scale / 2, max(float(after.max()), scale * 20)),
            box=(0, width - d, d, d),
        )

    return Figure(
        "weights",
        "The magnitudes of the original layer's weights in four pairs of bases, as in the paper's "
        "Figure 2, and on the right the corner that the tilt overwrites, outlined in red.",
        [
            whole("standard", "Standard bases", "input", "output"),
            whole("pca_input", "PCA of the input", "input component", "output"),
            corner(before["pca"], "The corner, before"),
            whole("pca_output", "PCA of the output", "input", "output component"),
            whole("pca", "PCA of both", "input component", "output component"),
            corner(after, "The corner, tilted"),
        ],
    )


@partial(jit_once, few=2 * FEW_VALUES, static_argnums=2)
def _magnitudes(
    original: PyTree, tilted: PyTree, layer: str, basis: Basis
) -> tuple[dict[str, jax.Array], jax.Array]:
    """The original's matrix in every pair of bases, and the tilted one in both PCA bases."""
    after = weights_in_bases(tilted, layer, basis, original)["pca"]
    return jax.tree.map(abs, (weights_in_bases(original, layer, basis), after))
