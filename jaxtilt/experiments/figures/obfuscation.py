"""The figures of `obfuscation`."""

from collections.abc import Mapping, Sequence
from functools import partial

from jaxtilt.evaluation.diagnosis import Diagnosis
from jaxtilt.report import Bars, Figure, Row


def bars(rows: Sequence[Row], diagnoses: Mapping[str, Diagnosis]) -> list[Figure]:
    """Each defence's accuracy under attack, and the attacks that its diagnosis compares."""
    columns = {"no attack": "accuracy", "plain PGD": "pgd", "PGD with the counter": "countered"}
    accuracies = {label: [row[column] for row in rows] for label, column in columns.items()}
    sources = {
        "random points": ("random_sampling", "sampling"),
        "FGSM": ("iterative", "fgsm"),
        "Square": ("black_box", "black_box"),
        "PGD": ("iterative", "pgd"),
        "unbounded PGD": ("unbounded", "pgd"),
    }
    successes = {
        label: [diagnosis[check].numbers[number] for diagnosis in diagnoses.values()]
        for label, (check, number) in sources.items()
    }
    grouped = partial(Bars, categories=list(diagnoses), percent=True)
    return [
        Figure(
            "counters",
            "Accuracy of each defended model. The same attack, with the counter, removes what "
            "looked like robustness.",
            [grouped(series=accuracies, y_label="accuracy")],
        ),
        Figure(
            "checks",
            "The attacks that `diagnose` compares. With honest gradients, PGD does at least as "
            "well as the three before it, and unbounded PGD fools every image.",
            [grouped(series=successes, y_label="correct images fooled")],
        ),
    ]
