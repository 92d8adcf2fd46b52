"""The figures of `adversarial_training`, after those of Madry et al. (2018)."""

from collections.abc import Mapping, Sequence

from jaxtilt.experiments.measures.landscape import Losses
from jaxtilt.report import Bars, Curve, Curves, Figure, Histogram, Row


def accuracies(rows: Sequence[Row], attacks: Mapping[str, str]) -> Figure:
    """Each model's accuracy in the columns that `attacks` names."""
    bars = Bars(
        categories=[f"{row['method']} training" for row in rows],
        series={name: [row[column] for row in rows] for column, name in attacks.items()},
        y_label="accuracy",
        percent=True,
    )
    caption = (
        "Accuracy under ever stronger attacks. A model that resists FGSM but not PGD has only "
        "learnt to mislead a single gradient."
    )
    return Figure("accuracy", caption, [bars])


def checks(histories: Mapping[str, Sequence[Row]]) -> list[Figure]:
    """Each epoch's check for catastrophic overfitting, for the methods that have one."""
    panels = []
    for method, history in histories.items():
        if "collapsed" in history[0]:
            epochs = [metrics["epoch"] for metrics in history]
            curves = [
                Curve(name, epochs, [metrics[f"{name.lower()}_accuracy"] for metrics in history])
                for name in ("FGSM", "PGD")
            ]
            title = f"{method} training"
            panels.append(
                Curves(
                    curves=curves, title=title, x_label="epoch", y_label="accuracy", percent=True
                )
            )
    caption = (
        "Accuracy on the checked training images at the full ε. Once ε has stopped rising, a wide "
        "gap between the two means catastrophic overfitting."
    )
    return [Figure("collapse", caption, panels)] if panels else []


def landscapes(models: Mapping[str, Losses], classes: Sequence[str]) -> list[Figure]:
    """The loss against PGD's steps, and over its restarts. `classes` are those of the images."""
    names = [f"image {place}, class {name}" for place, name in enumerate(classes, 1)]
    panels = []
    for title, (steps, paths, _) in models.items():
        curves = [
            Curve(name, steps, path.mean(1), path.min(1), path.max(1), "line")
            for name, path in zip(names, paths.swapaxes(0, 1), strict=True)
        ]
        panels.append(Curves(curves=curves, title=title, x_label="PGD steps", y_label="loss"))
    histograms = [
        Histogram(
            samples={title: losses.finals[index] for title, losses in models.items()},
            title=name,
            x_label="final loss",
            log_x=True,
            bins=60,
        )
        for index, name in enumerate(names)
    ]
    steps, paths, finals = next(iter(models.values()))
    return [
        Figure(
            "loss_curves",
            "The highest cross-entropy so far against PGD's steps of ε/30. Bands span "
            f"{paths.shape[-1]} random starts. Each panel has its own scale.",
            panels,
        ),
        Figure(
            "restarts",
            f"The final cross-entropy of {finals.shape[-1]} runs of {steps[-1]} PGD steps "
            "from random points of the ball. A loss below ln 2 = 0.69 means a correct class.",
            histograms,
        ),
    ]
