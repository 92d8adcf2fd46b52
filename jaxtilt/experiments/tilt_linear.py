"""Tilt a binary linear classifier along the data's flattest direction (section 3.1; Figure 1)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxtilt import norms
from jaxtilt.classifier import as_classifier, predict
from jaxtilt.constructions import mirror_image, tilt_binary
from jaxtilt.experiments import fragility
from jaxtilt.experiments.dataset import DataConfig
from jaxtilt.experiments.settings import Settings, require_range
from jaxtilt.experiments.trained import ModelConfig, Recipe, fitted_basis, trained_model
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Published, Result, Row
from jaxtilt.trees import Layer, dense_layer, with_layers


@dataclass(frozen=True, kw_only=True)
class Tilt:
    """The tilting factors. k=0 is the original."""

    k: tuple[float, ...]

    def __post_init__(self) -> None:
        require_range("tilt.k", self.k)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    recipe: Recipe
    tilt: Tilt
    attack: fragility.AttackConfig


def run(config: Config) -> Result:
    """Fit a logistic regression, tilt it for each k, and attack it in both directions."""
    dataset = config.data.load()
    if len(dataset.classes) != 2:
        raise ValueError(
            f"tilt_linear needs two classes, and {dataset.name} has {len(dataset.classes)}; "
            "choose two, as in data.classes=[3,7]."
        )
    basis, basis_reused = fitted_basis(dataset)
    trained = trained_model(ModelConfig(name="linear"), config.recipe, dataset, config.seed)
    layer = dense_layer(trained.variables, "Dense_0")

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
    models: list[fragility.Measured] = []
    weights, mirrors = [], []
    for k in dict.fromkeys((0.0, *config.tilt.k)):
        kernel, bias = tilt_binary(layer.kernel, layer.bias, basis, k)
        variables = with_layers(trained.variables, Layer(layer.name, kernel, bias))
        classifier = as_classifier(trained.module, variables)
        forward, reverse = (
            fragility.measure(classifier, dataset, config.attack, config.seed, images, 1 - side)
            for side, images in enumerate(sides)
        )
        mirrored = mirror_image(kernel, bias, sides[0])
        models.append(forward)
        weights.append(kernel.reshape(sides[0].shape[1:]))
        mirrors.append(mirrored[0])
        rows.append(
            {
                "model": "tilted" if k else "original",
                "k": k,
                **fragility.compare(forward, models[0], dataset, config.seed),
                "mirror_l2": norms.median(norms.distance(mirrored, sides[0])),
                "reverse_l2": reverse.median,
            }
        )

    first, second = dataset.classes
    flattest = np.asarray(basis.components[:, -1]).reshape(weights[0].shape)
    return Result(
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
            _examples(rows, models, np.stack(weights), np.stack(mirrors), flattest),
            _against_k(rows, first, second),
        ],
        published=_published(config, dataset.classes, rows),
        reused=["model"] * trained.reused + ["basis"] * basis_reused,
    )


def _published(config: Config, classes: Sequence[str], rows: Sequence[Row]) -> list[Published]:
    if not config.data.is_whole("mnist") or set(classes) != {"3", "7"}:
        return []
    return [
        Published(f"Test error at k={row['k']:g}", "2.0%", f"{1 - row['accuracy']:.2%}")
        for row in rows
        if 0 <= row["k"] <= 100
    ]


def _examples(
    rows: Sequence[Row],
    models: Sequence[fragility.Measured],
    weights: np.ndarray,
    mirrors: np.ndarray,
    flattest: np.ndarray,
) -> Figure:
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


def _against_k(rows: Sequence[Row], first: str, second: str) -> Figure:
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
