"""Train one model and save it."""

from dataclasses import dataclass, replace
from functools import partial

from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.files import MODEL_FILE
from jaxtilt.classifiers.prediction import accuracy, predict
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.experiments.common.architecture import Architecture
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings
from jaxtilt.experiments.common.trained import reused, trained_model
from jaxtilt.report import Curve, Curves, Figure, Result, Row
from jaxtilt.report.output.records import write_csv
from jaxtilt.training import Recipe


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    model: Architecture
    recipe: Recipe


def run(config: Config) -> Result:
    """Train, and measure the accuracy after each epoch."""
    dataset = config.data.load()
    # A cached model may have been watched on other test images, so each epoch names its own.
    test_set = replace(dataset, train=dataset.test).fingerprint[:16]

    def monitor(classifier: Classifier) -> Row:
        return {"test_accuracy": float(accuracy(classifier, *dataset.test)), "test_set": test_set}

    # Here the recipe is what is measured, so it is never changed.
    trained = trained_model(
        config.model, config.recipe, dataset, config.seed, monitor=monitor, retries=0
    )
    history = [dict(epoch) for epoch in trained.history]
    for epoch in history:
        if epoch.pop("test_set", None) != test_set:
            epoch.pop("test_accuracy", None)
    predictions = predict(trained.classifier, dataset.test.images).argmax(-1)
    score = (predictions == dataset.test.labels).mean()
    row = {
        "model": config.model.name,
        "epochs": config.recipe.epochs,
        "loss": history[-1]["loss"],
        "train_accuracy": history[-1]["train_accuracy"],
        "accuracy": score,
        "train_seconds": trained.seconds,
    }
    curves = [
        Curve.through(label, history, "epoch", column)
        for label, column in (("training", "train_accuracy"), ("test", "test_accuracy"))
        if column in history[-1]
    ]
    loss = Curve.through("training", history, "epoch", "loss")
    panels = [
        Curves(curves=[loss], x_label="epoch", y_label="loss", log_y=True),
        Curves(curves=curves, x_label="epoch", y_label="accuracy", percent=True),
    ]
    return Result(
        title=f"Training: {config.model.name} on {dataset.name}",
        summary=f"{score:.2%} of the {config.data.measured_on} are classified correctly.",
        threat_model="None: this is ordinary training, and nothing is attacked.",
        rows=with_share_intervals([row], accuracy=len(dataset.test.labels)),
        labels=["model"],
        metrics=["accuracy"],
        percent=["train_accuracy", "accuracy"],
        glossary={"train_accuracy": "over the last epoch's batches, with any augmentation"},
        figures=[Figure("training", "Loss and accuracy after each epoch.", panels)],
        quantities={"accuracy of the clean model": f"{score:.1%}"},
        per_image={"labels": dataset.test.labels, "predictions": predictions},
        reused=reused([trained]),
        files={MODEL_FILE: trained.save, "metrics.csv": partial(write_csv, rows=history)},
    )
