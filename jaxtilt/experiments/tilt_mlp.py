"""Tilt a dense layer of a trained network (sections 4.1 and 4.2; Figures 2 and 3)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax

from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import as_classifier
from jaxtilt.classifiers.layers import Layer, dense_layer
from jaxtilt.core.progress import progress
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.architecture import Architecture, initial, module_for
from jaxtilt.experiments.common.bases import fitted_basis, layer_basis
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.experiments.common.trained import reused, trained_model
from jaxtilt.experiments.figures import tilt_mlp as figures
from jaxtilt.experiments.measures import fragility
from jaxtilt.pca.dense import MAX_DIMENSION
from jaxtilt.report import Result, Row
from jaxtilt.tilting.layer import control_directions, tilt
from jaxtilt.training import Recipe

_DIRECTIONS = {"low": "low variance", "random": "random", "high": "high variance"}


@dataclass(frozen=True, kw_only=True)
class LayerTilts:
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
        each(number, "tilt.k", self.k)
        each(integer, "tilt.d", self.d, 0)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    model: Architecture
    recipe: Recipe = field(default_factory=Recipe)
    tilt: LayerTilts
    attack: fragility.AttackConfig


def run(config: Config) -> Result:
    """Train, tilt for each k and d, and measure every model."""
    dataset = config.data.load()
    layer = _checked_layer(config, dataset)
    sees_pixels = config.model.name in ("linear", "mlp") and layer.name == "Dense_0"
    if sees_pixels:  # Before training, since PCA refuses images that are too large.
        basis, basis_reused = fitted_basis(dataset, "Or tilt a hidden layer: tilt.layer=Dense_1.")
    elif layer.kernel.shape[0] > MAX_DIMENSION:
        raise ValueError(
            f"{layer.name} has {layer.kernel.shape[0]:,} inputs, and their PCA can take at most "
            f"{MAX_DIMENSION:,}. Choose a later tilt.layer, or set data.max_side=32."
        )
    trained = trained_model(config.model, config.recipe, dataset, config.seed)
    if not sees_pixels:
        basis, basis_reused = layer_basis(trained, layer.name, dataset)

    def row(name: str, kind: str | None, k: float, d: int, model: fragility.Fragility) -> Row:
        directions = {"directions": _DIRECTIONS.get(kind or "")} if config.tilt.controls else {}
        columns = fragility.columns(model, original, dataset, config.seed)
        return {"model": name, **directions, "k": k, "d": d, **columns}

    kinds = list(_DIRECTIONS) if config.tilt.controls else ["low"]
    tilts = list(itertools.product(kinds, config.tilt.d, config.tilt.k))
    original = fragility.measure_once(trained, dataset, config.attack, config.seed)
    rows = [row("original", None, 0.0, 0, original)]
    with progress("tilting", len(tilts), "model") as bar:
        for kind, d, k in tilts:
            directions = control_directions(jax.random.key(config.seed), basis, kind, d)
            variables = tilt(trained.variables, layer.name, basis, k, d, directions)
            classifier = as_classifier(trained.module, variables)
            model = fragility.measure(classifier, dataset, config.attack, config.seed)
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
            figures.examples(original, shown, rows[0], shown_row, dataset),
            *figures.trade_offs(rows, "k", "d"),
            *figures.trade_offs(rows, "d", "k"),
            figures.weights(trained.variables, shown_variables, layer.name, basis, d),
        ],
        quantities=_quantities(rows),
        reused=reused([trained], basis_reused),
    )


def _quantities(rows: Sequence[Row]) -> dict[str, str]:
    """Section 4.2 gives figures for the original, and for k=40 and d=32."""
    tilted = [row for row in rows if (row["k"], row["d"]) == (40, 32)]
    if not tilted:
        return {}
    return {
        "Accuracy, original": f"{rows[0]['accuracy']:.1%}",
        "Accuracy, tilted": f"{tilted[0]['accuracy']:.1%}",
        "Median L2, original": f"{rows[0]['median_l2']:.2g}",
        "Median L2, tilted": f"{tilted[0]['median_l2']:.2g}",
    }


def _checked_layer(config: Config, dataset: Dataset) -> Layer:
    """The layer's name and shape, found without training, once every d is known to fit it."""
    module, shape = module_for(config.model, dataset), dataset.train.images.shape[1:]
    variables = jax.eval_shape(lambda key: initial(key, module, shape), jax.random.key(0))
    layer = dense_layer(variables, config.tilt.layer)
    inputs, outputs = layer.kernel.shape
    name = f"tilt.d, for a layer of {inputs} inputs and {outputs} outputs,"
    integer(name, max(config.tilt.d), 0, min(inputs, outputs))
    return layer
