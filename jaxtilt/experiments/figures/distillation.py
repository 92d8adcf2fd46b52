"""The figure of `distillation`."""

from collections.abc import Sequence

from jaxtilt.norms import as_norm
from jaxtilt.report import Curve, Curves, Figure, Row


def against_temperature(rows: Sequence[Row], norms: Sequence[str]) -> Figure:
    """Every measure of the students, with that of the undistilled model as a level."""
    plain, *distilled = rows

    def panel(title: str, y_label: str, columns: dict[str, str], **options: bool) -> Curves:
        return Curves(
            curves=[
                Curve.through(name, distilled, "temperature", y) for y, name in columns.items()
            ],
            title=title,
            x_label="temperature",
            y_label=y_label,
            log_x=True,
            levels={"undistilled": plain[next(iter(columns))]},
            **options,
        )

    attacks = {"jsma": "JSMA", "jsma_rescaled": "JSMA, logits / T"}
    attacks |= {f"cw_{norm}": f"Carlini-Wagner {as_norm(norm).label}" for norm in norms}
    models = {"accuracy": "student", "teacher_accuracy": "teacher"}
    return Figure(
        "against_temperature",
        "As the temperature rises the logits grow, the softmax's gradient vanishes and JSMA fails, "
        "but adversarial examples are hardly farther away. A sensitivity of exactly zero "
        "falls off the axis.",
        [
            panel("Attacks", "success rate", attacks, percent=True),
            panel("Logits", "mean magnitude", {"logit_mean": "student"}, log_y=True),
            panel("Sensitivity", "median gradient", {"sensitivity": "student"}, log_y=True),
            panel("Robustness", "mean smallest L2", {"robustness": "student"}),
            panel("Natural images", "accuracy", models, percent=True),
        ],
    )
