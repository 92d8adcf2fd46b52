"""The figures of `tilt_linear`, after the paper's Figure 1."""

from collections.abc import Sequence

import numpy as np

from jaxtilt.experiments.measures import fragility
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Row


def examples(
    rows: Sequence[Row],
    models: Sequence[fragility.Fragility],
    weights: np.ndarray,
    mirrors: np.ndarray,
    flattest: np.ndarray,
) -> Figure:
    """One image under each tilt. Every argument but `flattest` has an entry for each k."""
    image = models[0].clean[:1]
    adversarial = np.stack([model.adversarial[0] for model in models])
    parts = ImageGrid(
        rows={"weights w": weights[:1], "flattest\ndirection u": flattest[None], "image": image},
        signed=["weights w", "flattest\ndirection u"],
        title="The parts",
        columns=[" "],
    )
    tilted = ImageGrid(
        rows={
            "w + k u": weights,
            "mirror image": mirrors,
            "Algorithm 1": adversarial,
            "its perturbation": adversarial - image,
        },
        signed=["w + k u", "its perturbation"],
        title="The tilted models and their adversarial examples",
        columns=[f"k={row['k']:g}" for row in rows],
        notes={
            "mirror image": [f"L2 = {np.linalg.norm(mirror - image[0]):.2g}" for mirror in mirrors],
            "Algorithm 1": [f"L2 = {model.distances[0]:.2g}" for model in models],
        },
    )
    return Figure(
        "examples",
        "As in the paper's Figure 1: an image of median confidence, and adversarial examples that "
        "each tilted model gives to the other class as confidently. Mirror images are clipped for "
        "display. Weights and perturbations are at full contrast, red for positive.",
        [parts, tilted],
    )


def against_k(rows: Sequence[Row], first: str, second: str) -> Figure:
    """The error, and the distances between the classes `first` and `second`."""
    errors = [{"k": row["k"], "error": 1 - row["accuracy"]} for row in rows]
    distances = {
        f"{first} → {second}": "median_l2",
        f"{first} → {second}, mirror image": "mirror_l2",
        f"{second} → {first}": "reverse_l2",
    }
    panels = [
        Curves(
            curves=[Curve.through("", errors, "k", "error")],
            title="Natural images",
            x_label="k",
            y_label="error",
            percent=True,
        ),
        Curves(
            curves=[Curve.through(label, rows, "k", y) for label, y in distances.items()],
            title="Distance to the other class",
            x_label="k",
            y_label="median L2",
            log_y=True,
        ),
    ]
    return Figure("against_k", "Error and median distance against the tilting factor.", panels)
