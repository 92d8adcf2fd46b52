"""Tilt a dense layer of a trained network (sections 4.1 and 4.2; Figures 2 and 3)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import jax

from jaxtilt.checks import integer, number
from jaxtilt.classifiers.layers import Layer, dense_layer
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.architecture import Architecture, initial, module_for
from jaxtilt.experiments.common.background import meanwhile
from jaxtilt.experiments.common.bases import fitted_basis, layer_basis
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.experiments.common.trained import reused, trained_model
from jaxtilt.experiments.measures import fragility
from jaxtilt.experiments.measures.tilts import Strength, TiltStudy
from jaxtilt.pca.dense import MAX_DIMENSION
from jaxtilt.report import Result, Row
from jaxtilt.training import Recipe

# PCA takes a few seconds at most, with up to so many values in an image, and in all.
SMALL_IMAGE, SMALL_SET = 1024, 2**26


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
    if not sees_pixels and layer.kernel.shape[0] > MAX_DIMENSION:
        raise ValueError(
            f"{layer.name} has {layer.kernel.shape[0]:,} inputs, and their PCA can take at most "
            f"{MAX_DIMENSION:,}. Choose a later tilt.layer, or set data.max_side=32."
        )
    images = dataset.train.images
    is_short = sees_pixels and images[0].size <= SMALL_IMAGE and images.size <= SMALL_SET
    with meanwhile(partial(fitted_basis, dataset), is_short=is_short) as pixel_basis:
        trained = trained_model(config.model, config.recipe, dataset, config.seed)
        basis, basis_reused = (
            pixel_basis() if sees_pixels else layer_basis(trained, layer.name, dataset)
        )

    study = TiltStudy(
        model=trained,
        name=f"the {config.model.name} model",
        layer=layer.name,
        basis=basis,
        dataset=dataset,
        measured_on=config.data.measured_on,
        attack=config.attack,
        seed=config.seed,
    )
    original = fragility.measure_once(trained, dataset, config.attack, config.seed)
    strengths = [Strength(k, d) for d in config.tilt.d for k in config.tilt.k]
    result = study.report(original, strengths, config.tilt.controls)
    return replace(
        result, quantities=_quantities(result.rows), reused=reused([trained], basis_reused)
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
