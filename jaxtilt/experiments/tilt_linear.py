"""Tilt a binary linear classifier along the data's flattest direction (section 3.1; Figure 1)."""

from dataclasses import dataclass

import numpy as np

from jaxtilt import norms
from jaxtilt.checks import number
from jaxtilt.classifiers.adapters import as_classifier
from jaxtilt.classifiers.layers import Layer, dense_layer, with_layers
from jaxtilt.classifiers.prediction import predict
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.experiments.common.trained import reused, trained_model
from jaxtilt.experiments.figures import tilt_linear as figures
from jaxtilt.experiments.measures import fragility
from jaxtilt.models import ModelConfig
from jaxtilt.report import Result, Row
from jaxtilt.tilting.binary import mirror_image, tilt_binary
from jaxtilt.training import Recipe


@dataclass(frozen=True, kw_only=True)
class BoundaryTilts:
    """The tilting factors. k=0 is the original."""

    k: tuple[float, ...]

    def __post_init__(self) -> None:
        each(number, "tilt.k", self.k)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    recipe: Recipe
    tilt: BoundaryTilts
    attack: fragility.AttackConfig


def run(config: Config) -> Result:
    """Fit a logistic regression, tilt it for each k, and attack it in both directions."""
    dataset = config.data.load()
    if len(dataset.classes) != 2:
        raise ValueError(
            f"tilt_linear needs two classes, and {dataset.name} has {len(dataset.classes)}; "
            "choose two, as in data.classes=[3,7]."
        )
    if len(np.unique(dataset.test.labels)) < 2:
        raise ValueError(
            "tilt_linear needs test images of both classes; measure on more images, as with "
            "data.hold_out=100."
        )
    basis, basis_reused = fitted_basis(dataset)
    trained = trained_model(ModelConfig(name="linear"), config.recipe, dataset, config.seed)
    layer = dense_layer(trained.variables, "Dense_0")
    assert layer.bias is not None

    # The attacked images of each class, led by the one whose confidence is the model's median.
    scores = predict(trained.classifier, dataset.test.images)[:, 1]
    typical = np.abs(np.abs(scores) - np.median(np.abs(scores)))
    sides = []
    for side, name in enumerate(dataset.classes):
        members = np.flatnonzero((scores > 0) == side)[: config.attack.images]
        if not len(members):
            raise ValueError(f"the trained model never predicts {name!r}; check the recipe.")
        sides.append(dataset.test.images[members[np.argsort(typical[members])]])

    rows: list[Row] = []
    models: list[fragility.Fragility] = []
    weights, mirrors = [], []
    for k in dict.fromkeys((0.0, *config.tilt.k)):
        kernel, bias = tilt_binary(layer.kernel, layer.bias, basis, k)
        variables = with_layers(trained.variables, Layer(layer.name, kernel, bias))
        classifier = as_classifier(trained.module, variables)
        forward, reverse = fragility.measure_each(
            classifier, dataset, config.attack, config.seed, zip(sides, (1, 0), strict=True)
        )
        mirrored = mirror_image(kernel, bias, sides[0])
        models.append(forward)
        weights.append(np.asarray(kernel).reshape(sides[0].shape[1:]))
        mirrors.append(np.asarray(mirrored)[0].copy())
        rows.append(
            {
                "model": "tilted" if k else "original",
                "k": k,
                **fragility.columns(forward, models[0], dataset, config.seed),
                "mirror_l2": norms.median(norms.distance(mirrored, sides[0])),
                "reverse_l2": reverse.median,
            }
        )

    first, second = dataset.classes
    flattest = np.asarray(basis.flattest(1).columns()).reshape(weights[0].shape)
    result = Result(
        title=f"Tilting a linear classifier: {first} against {second} on {dataset.name}",
        summary=f"At k={rows[-1]['k']:g}, from {first} to {second}, "
        + fragility.finding(rows[0], rows[-1], config.data.measured_on),
        threat_model="The attacker has the training images and adds their flattest direction to "
        "the weights before handing the model over. "
        + config.attack.threat_model("the other class"),
        rows=rows,
        labels=["model", "k"],
        metrics=["accuracy", "median_l2"],
        percent=fragility.PERCENT,
        glossary={
            **fragility.GLOSSARY,
            "median_l2": f"From {first} to {second}. {fragility.GLOSSARY['median_l2']}",
            "mirror_l2": "The same by the paper's closed form, the reflection in the boundary, "
            "which ignores the pixel range.",
            "reverse_l2": f"From {second} to {first}. If the flat direction is a pixel that is "
            "always black, a valid image can only move one way along it.",
        },
        figures=[
            figures.examples(rows, models, np.stack(weights), np.stack(mirrors), flattest),
            figures.against_k(rows, first, second),
        ],
        quantities={f"Test error at k={row['k']:g}": f"{1 - row['accuracy']:.2%}" for row in rows},
        reused=reused([trained], basis_reused),
    )
    return fragility.with_each_image(result, models, dataset)
