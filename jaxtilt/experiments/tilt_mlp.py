"""Tilt a dense layer of a trained network (sections 4.1 and 4.2; Figures 2 and 3)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxtilt.activations import layer_inputs
from jaxtilt.checks import integer
from jaxtilt.classifier import as_classifier
from jaxtilt.data import Dataset, Split
from jaxtilt.experiments import fragility
from jaxtilt.experiments.dataset import DataConfig
from jaxtilt.experiments.settings import Settings, require_range
from jaxtilt.experiments.trained import ModelConfig, Recipe, fitted_basis, trained_model
from jaxtilt.pca import Basis
from jaxtilt.progress import progress
from jaxtilt.report import Curve, Curves, Figure, HeatMap, Published, Result, Row
from jaxtilt.tilting import control_directions, tilt, weights_in_bases
from jaxtilt.trees import Layer, dense_layer

_DIRECTIONS = {"low": "low variance", "random": "random", "high": "high variance"}
_PAPER_MODEL = ModelConfig(name="mlp", hidden=(512, 512, 512))
_PAPER_RECIPE = Recipe(
    epochs=50,
    batch_size=32,
    optimizer="sgd",
    learning_rate=1e-4,
    weight_decay=0.1,
    schedule="steps",
    milestones=(30, 40),
)


@dataclass(frozen=True, kw_only=True)
class Tilt:
    """Every pair of a tilting factor `k` and a number of directions `d` is measured.

    Attributes:
        layer: the dense layer. A hidden one gets its basis from the activations that reach it.
        controls: also make each tilt along random and along high-variance directions.
    """

    k: tuple[float, ...]
    d: tuple[int, ...]
    layer: str
    controls: bool

    def __post_init__(self) -> None:
        require_range("tilt.k", self.k)
        require_range("tilt.d", self.d, 0)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    model: ModelConfig
    recipe: Recipe = field(default_factory=Recipe)
    tilt: Tilt
    attack: fragility.AttackConfig


def run(config: Config) -> Result:
    """Train, tilt for each k and d, and measure every model."""
    dataset = config.data.load()
    layer = _checked_layer(config, dataset)
    sees_pixels = config.model.name in ("linear", "mlp") and layer.name == "Dense_0"
    if sees_pixels:  # Before training, since PCA refuses images that are too large.
        basis, basis_reused = fitted_basis(dataset)
    trained = trained_model(config.model, config.recipe, dataset, config.seed)
    if not sees_pixels:
        inputs = layer_inputs(trained.module, trained.variables, layer.name, dataset.train.images)
        basis, basis_reused = fitted_basis(
            replace(dataset, train=Split(inputs, dataset.train.labels))
        )

    def measure(variables: Any) -> fragility.Measured:
        classifier = as_classifier(trained.module, variables)
        return fragility.measure(classifier, dataset, config.attack, config.seed)

    def row(name: str, kind: str | None, k: float, d: int, model: fragility.Measured) -> Row:
        directions = {"directions": _DIRECTIONS.get(kind or "")} if config.tilt.controls else {}
        columns = fragility.compare(model, original, dataset, config.seed)
        return {"model": name, **directions, "k": k, "d": d, **columns}

    kinds = list(_DIRECTIONS) if config.tilt.controls else ["low"]
    tilts = list(itertools.product(kinds, config.tilt.d, config.tilt.k))
    original = measure(trained.variables)
    rows = [row("original", None, 0.0, 0, original)]
    with progress("tilting", len(tilts), "model") as bar:
        for kind, d, k in tilts:
            directions = control_directions(jax.random.key(config.seed), basis, kind, d)
            variables = tilt(trained.variables, layer.name, basis, k, d, directions)
            model = measure(variables)
            rows.append(row("tilted", kind, k, d, model))
            if kind == "low":  # The summary and the pictures show the last of these.
                shown, shown_row, shown_variables = model, rows[-1], variables
            bar.update()

    k, d = shown_row["k"], shown_row["d"]
    return Result(
        title=f"Tilting {layer.name} of the {config.model.name} model on {dataset.name}",
        summary=f"At k={k:g} and d={d}, "
        + fragility.finding(rows[0], shown_row, config.data.measured_on),
        threat_model="The attacker has the training images and rewrites one dense layer of a "
        "trained model before handing it over. "
        + config.attack.threat_model("a random other class"),
        rows=rows,
        labels=["model", "directions", "k", "d"],
        metrics=["accuracy", "median_l2"],
        percent=fragility.PERCENT,
        glossary={**fragility.GLOSSARY, "d": "The number of tilted directions."},
        figures=[
            _examples(original, shown, rows[0], shown_row, dataset),
            *_trade_offs(rows, "k", "d"),
            *_trade_offs(rows, "d", "k"),
            _weights(trained.variables, shown_variables, layer.name, basis, d),
        ],
        published=published(config, rows),
        reused=["model"] * trained.reused + ["basis"] * basis_reused,
    )


def published(config: Config, rows: Sequence[Row]) -> list[Published]:
    """Section 4.2's figures, if this run has its data, model, training, tilt and attack."""
    tilted = [row for row in rows if (row["k"], row["d"]) == (40, 32)]
    if not (
        tilted
        and config.data.is_whole("svhn")
        and (config.data.extra, config.data.classes) == (True, None)
        and (config.model, config.recipe) == (_PAPER_MODEL, _PAPER_RECIPE)
        and (config.tilt.layer, config.attack.confidence) == ("Dense_0", 0.95)
    ):
        return []
    return [
        Published("Accuracy, original", "92.0%", f"{rows[0]['accuracy']:.1%}"),
        Published("Accuracy, tilted", "92.0%", f"{tilted[0]['accuracy']:.1%}"),
        Published("Median L2, original", "1.5", f"{rows[0]['median_l2']:.2g}"),
        Published("Median L2, tilted", "0.067", f"{tilted[0]['median_l2']:.2g}"),
    ]


def _checked_layer(config: Config, dataset: Dataset) -> Layer:
    """The layer's name and shape, found without training, once every d is known to fit it."""
    image = jax.ShapeDtypeStruct((1, *dataset.train.images.shape[1:]), np.float32)
    module = config.model.build(len(dataset.classes))
    layer = dense_layer(jax.eval_shape(module.init, jax.random.key(0), image), config.tilt.layer)
    inputs, outputs = layer.kernel.shape
    name = f"tilt.d, for a layer of {inputs} inputs and {outputs} outputs,"
    integer(name, max(config.tilt.d), 0, min(inputs, outputs))
    return layer


def _examples(
    original: fragility.Measured, tilted: fragility.Measured, before: Row, after: Row, data: Dataset
) -> Figure:
    curves = {
        f"{row['model']}: {row['accuracy']:.1%} accurate, median {model.median:.2g}": model
        for row, model in ((before, original), (after, tilted))
    }
    return Figure(
        "examples",
        f"The same attack on the original and on the tilted model (k={after['k']:g}, "
        f"d={after['d']}), as in the paper's Figure 3. Arrows give the predictions, and "
        f"perturbations are at full contrast. The curves cover {len(original.distances)} images.",
        [
            fragility.examples(
                {"original": original, "tilted": tilted}, data.classes, "Adversarial examples"
            ),
            fragility.success_curves(curves, "How much it takes to fool each model"),
        ],
    )


def _trade_offs(rows: Sequence[Row], x: str, other: str) -> list[Figure]:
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
    caption = f"Accuracy and median distance against {x}. Bands are 95% bootstrap intervals."
    return [Figure(f"against_{x}", caption, panels)]


def _weights(original: Any, tilted: Any, layer: str, basis: Basis, d: int) -> Figure:
    before = jax.device_get(weights_in_bases(original, layer, basis))
    after = np.abs(np.asarray(weights_in_bases(tilted, layer, basis, original)["pca"]))
    outputs, inputs = after.shape
    scale = float(np.abs(before["standard"]).mean())
    height, width = min(2 * d + 1, outputs), min(2 * d + 1, inputs)

    def whole(name: str, title: str, x_label: str, y_label: str) -> HeatMap:
        return HeatMap(
            values=np.abs(before[name]),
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
            corner(np.abs(before["pca"]), "The corner, before"),
            whole("pca_output", "PCA of the output", "input", "output component"),
            whole("pca", "PCA of both", "input component", "output component"),
            corner(after, "The corner, tilted"),
        ],
    )
