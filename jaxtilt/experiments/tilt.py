"""Tilt a layer of a finished model, measure it before and after, and write the tilted model."""

from dataclasses import dataclass, replace

import numpy as np

from jaxtilt.auditing.coverage import NEGLIGIBLE
from jaxtilt.auditing.network import MOST_LAYER_IMAGES
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.activations import check_layer, layer_inputs, receives_pixels
from jaxtilt.classifiers.layers import Layer
from jaxtilt.classifiers.model import Model
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.settings import each
from jaxtilt.experiments.common.subject import Subject, SubjectSettings, layer_name
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.measures import fragility
from jaxtilt.experiments.measures.tilts import Strength, TiltStudy
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.dense import MAX_DIMENSION
from jaxtilt.pca.fitting import fit_pca
from jaxtilt.report import Result
from jaxtilt.tilting.strongest import strongest_tilt

# The paper's d. A layer with few inputs, as most first convolutions are, has few flat directions.
USUAL_D, INPUTS_PER_DIRECTION = 32, 8
# A convolution adds the noise of its directions at every position, so it takes only those within
# this factor of the least variance that a float32 PCA resolves: 32 of a ViT-B/16, 2 of a ResNet.
AS_FLAT = 1.6
# To choose k, some of the training images are kept out of the basis.
FEWEST_HELD_OUT, MOST_HELD_OUT = 100, 2000
FEWEST_ATTACKED, ATTACKED = 4, 200
# About how many passes an image takes to choose k, and to be attacked on both models.
TUNING_PASSES, ATTACK_PASSES = 3, 100
# A report points out a loss of accuracy beyond this.
VISIBLE_LOSS = 0.02


@dataclass(frozen=True, kw_only=True)
class TiltConfig:
    """Every pair of a tilting factor `k` and a number of directions `d` is measured.

    Attributes:
        k: by default, the largest that changes at most a share `loss` of the answers, on training
            images that are held out. For a costly model, the largest that is expected to lose that
            much accuracy.
        d: by default 32, or an eighth of the layer's inputs if that is less. A convolution takes
            only the directions that are nearly as flat as the flattest.
        layer: a dense layer or a 2-D convolution. By default the first.
        controls: also make each tilt along random and along high-variance directions.
    """

    k: tuple[float, ...] | None
    d: tuple[int, ...] | None
    layer: str | float | None
    loss: float
    controls: bool

    def __post_init__(self) -> None:
        if self.k is not None:
            each(number, "tilt.k", self.k)
        if self.d is not None:
            each(integer, "tilt.d", self.d, 1)
        number("tilt.loss", self.loss, 0, 1)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    tilt: TiltConfig
    attack: fragility.AttackConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_out_is_elsewhere()


def run(config: Config) -> Result:
    """Fit the basis of the layer's input, tilt for each k and d, and measure every model."""
    dataset, settings = config.dataset(), config.tilt
    subject = config.subject(dataset)
    model, layer = _layer(subject, settings, dataset)
    _check_counts(layer, settings.d)
    effort = Effort.of(model.classifier, dataset.test.images.shape[1:])
    dataset = effort.limited(dataset, config.data.max_test)
    attacked = effort.images(ATTACKED, passes=ATTACK_PASSES, fewest=FEWEST_ATTACKED)
    attack = replace(config.attack, images=config.attack.images or attacked)
    if settings.k is None:
        tuning = dataset.hold_out(_held_out(len(dataset.train.images), effort))
        basis, basis_reused = _basis(model, layer, tuning)
        strengths = [
            _strongest(model, layer, basis, tuning, d, settings.loss, estimate=effort.costly)
            for d in settings.d or [_usual_count(layer, basis)]
        ]
    else:
        basis, basis_reused = _basis(model, layer, dataset)
        counts = settings.d or [_usual_count(layer, basis)]
        strengths = [Strength(k, d) for d in counts for k in settings.k]

    study = TiltStudy(
        model=model,
        name=subject.name,
        layer=layer.name,
        basis=basis,
        dataset=dataset,
        measured_on=config.data.measured_on,
        attack=attack,
        seed=config.seed,
    )
    original = fragility.measure(model.classifier, dataset, attack, config.seed)
    result, file = study.report(original, strengths, settings.controls), subject.file_name("tilted")
    summary = f"{result.summary} That model is saved as {file}."
    if effort.costly:
        summary += (
            f" The model is costly, so it is measured on {len(dataset.test.labels)} images and "
            f"attacked on {len(original.distances)}; see data.max_test and attack.images."
        )
    if settings.k is not None and result.rows[len(strengths)]["accuracy_change"] < -VISIBLE_LOSS:
        summary += (
            " The tilt is too strong for this layer to hide: leave out tilt.k to get the largest "
            "that keeps the answers, or try another tilt.layer."
        )
    return replace(
        result,
        summary=summary + config.advice(),
        reused=reused([model], basis_reused),
        files={**result.files, file: study.tilted(strengths[-1]).save},
    )


def _layer(subject: Subject, settings: TiltConfig, dataset: Dataset) -> tuple[Model, Layer]:
    """The model and the layer to tilt, if that can be done."""
    model = subject.model
    if model is None or not model.layers:
        raise ValueError(
            f"{subject.name} has no layer to tilt. Give a checkpoint, or a Flax, PyTorch or Keras "
            "model with a dense layer or a 2-D convolution."
        )
    name = model.layers[0] if settings.layer is None else layer_name(model, settings.layer)
    layer = check_layer(model, name, dataset.train.images)
    if settings.controls and layer.bias is None:
        raise ValueError(f"tilt.controls needs a layer with a bias, and {layer.name} has none.")
    return model, layer


def _check_counts(layer: Layer, d: tuple[int, ...] | None) -> None:
    inputs, outputs = layer.matrix.shape
    most = min(inputs - 1 if layer.bias is None else inputs, outputs)
    name = f"tilt.d, for a layer of {inputs} inputs and {outputs} outputs,"
    integer(name, max(d or [1]), 1, most)


def _usual_count(layer: Layer, basis: Basis) -> int:
    inputs, outputs = layer.matrix.shape
    count = min(USUAL_D, max(inputs // INPUTS_PER_DIRECTION, 1), outputs)
    if layer.kernel.ndim == 2:
        return count
    variances = np.maximum(basis.variances, NEGLIGIBLE * basis.variances[0])
    return min(count, int((variances <= AS_FLAT * variances[-1]).sum()))


def _held_out(count: int, effort: Effort) -> int:
    """How many of the training images choose k. A costly model has few, so it takes half."""
    share = max(count // (2 if effort.costly else 4), 1)
    return effort.images(min(share, MOST_HELD_OUT), passes=TUNING_PASSES, fewest=FEWEST_HELD_OUT)


def _basis(model: Model, layer: Layer, dataset: Dataset) -> tuple[Basis, bool]:
    """The basis of what the layer receives in training, and whether it came from the cache."""
    if receives_pixels(model, layer.name, dataset.train.images):
        return fitted_basis(dataset)
    if (inputs := len(layer.matrix)) > MAX_DIMENSION:
        raise ValueError(
            f"{layer.name} has {inputs:,} inputs, and their PCA can take at most "
            f"{MAX_DIMENSION:,}. Choose another tilt.layer."
        )
    images = dataset.limit(train=MOST_LAYER_IMAGES).train.images
    return fit_pca(layer_inputs(model, None, layer.name, images)), False


def _strongest(
    model: Model, layer: Layer, basis: Basis, tuning: Dataset, d: int, loss: float, estimate: bool
) -> Strength:
    """With one d there is nothing to compare, so no candidate is attacked."""
    best = strongest_tilt(
        model,
        None,
        layer.name,
        basis,
        tuning.test.images,
        loss=loss,
        d=[d],
        distance=lambda _: 0.0,
        estimate=estimate,
    )
    return Strength(float(f"{best.k:.3g}"), d)
