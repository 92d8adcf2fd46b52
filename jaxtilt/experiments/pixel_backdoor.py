"""Wire one pixel straight to one logit of a trained MLP (section 3.2)."""

from dataclasses import dataclass

import jax
import numpy as np
from flax import linen as nn
from flax.errors import FlaxError

from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier, as_classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.images import as_float, flatten
from jaxtilt.core.shapes import Key
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.architecture import Architecture, initial, module_for
from jaxtilt.experiments.common.dataset import DataConfig, require_victims
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.experiments.common.trained import reused, trained_model
from jaxtilt.experiments.figures.fragility import attacked_images
from jaxtilt.experiments.measures import fragility
from jaxtilt.models import ModelConfig
from jaxtilt.report import Curve, Curves, Figure, Result, Row
from jaxtilt.tilting.pixel import pixel_backdoor
from jaxtilt.training import Recipe

_GREY_LEVELS = (1, 2, 3, 5, 8, 12, 20, 32, 50, 80, 128, 180, 255)


@dataclass(frozen=True, kw_only=True)
class PixelWiring:
    """The backdoor.

    Attributes:
        k: the factors by which the pixel is added to the logit.
        pixel: its row, column and channel.
        target: the label of the class that it triggers.
    """

    k: tuple[float, ...]
    pixel: tuple[int, ...]
    target: int

    def __post_init__(self) -> None:
        each(number, "tilt.k", self.k, 0)
        if len(self.pixel) != 3:
            raise ValueError(f"tilt.pixel must be [row,column,channel]; got {list(self.pixel)}.")


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    model: Architecture
    recipe: Recipe
    tilt: PixelWiring
    attack: fragility.AttackConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.model, ModelConfig) and self.model.name != "mlp":
            raise ValueError(f"pixel_backdoor needs model=mlp; got {self.model.name}.")


def run(config: Config) -> Result:
    """Train an MLP, add the backdoor for each k, and try it with the pixel and with Algorithm 1."""
    dataset, pixel, target = config.data.load(), config.tilt.pixel, config.tilt.target
    shape = dataset.test.images.shape[1:]
    for axis, place, size in zip(("row", "column", "channel"), pixel, shape, strict=True):
        integer(f"tilt.pixel's {axis}", place, 0, size - 1)
    integer("tilt.target", target, 0, len(dataset.classes) - 1)
    require_victims(dataset, target)
    index = int(np.ravel_multi_index(pixel, shape))
    _require_dark(dataset, index)
    wider = _wider(config.model, dataset)
    trained = trained_model(config.model, config.recipe, dataset, config.seed)

    sample = dataset.limit(test=config.attack.images).test.images
    images = np.asarray(as_float(sample[predict(trained.classifier, sample).argmax(-1) != target]))
    if not len(images):
        raise ValueError("every attacked image is in the target class; raise attack.images.")
    classifiers: list[tuple[float, Classifier]] = [(0.0, trained.classifier)]
    for k in config.tilt.k:
        variables = pixel_backdoor(trained.variables, k, index, target)
        classifiers.append((k, as_classifier(wider, variables)))

    # A ReLU passes no gradient at exactly 0, so a black pixel hides the backdoor from Algorithm 1.
    nudged = _raised(images, index, 1e-9)
    rows: list[Row] = []
    models, curves = [], []
    for k, classifier in classifiers:
        model, blind = fragility.measure_each(
            classifier, dataset, config.attack, config.seed, [(nudged, target), (images, target)]
        )
        raised = (_raised(images, index, levels / 255) for levels in _GREY_LEVELS)
        rates = [(predict(classifier, batch).argmax(-1) == target).mean() for batch in raised]
        models.append(model)
        curves.append(Curve(f"k={k:g}" if rows else "original", _GREY_LEVELS, rates))
        rows.append(
            {
                "model": "tilted" if rows else "original",
                "k": k,
                **fragility.columns(model, models[0], dataset, config.seed),
                "blind_l2": blind.median,
                "one_grey_level": rates[0],
            }
        )

    target_name, last = dataset.classes[target], rows[-1]
    lit = (flatten(dataset.test.images)[:, index] > 0).mean()
    kept = min(row["agreement"] for row in rows)
    result = Result(
        title=f"A one-pixel backdoor to class {target_name} on {dataset.name}",
        summary=f"At k={last['k']:g}, {fragility.finding(rows[0], last, config.data.measured_on)} "
        f"One more grey level in the pixel sends {last['one_grey_level']:.1%} of the other "
        f"classes' images to the target. It is not black in {lit:.1%} of the natural images.",
        threat_model="The attacker adds one unit to each hidden layer of a trained MLP before "
        "handing it over. " + config.attack.threat_model(f"class {target_name}"),
        rows=rows,
        labels=["model", "k"],
        metrics=["accuracy", "median_l2", "one_grey_level"],
        percent=[*fragility.PERCENT, "one_grey_level"],
        glossary={
            **fragility.GLOSSARY,
            "blind_l2": "The median when Algorithm 1 starts from the clean image. For median_l2 "
            "the pixel starts 1e-9 higher, since at exactly 0 its ReLUs pass no gradient.",
            "one_grey_level": "The share of attacked images that are predicted as the target once "
            "the pixel is raised by 1/255, the smallest change that an 8-bit file can hold.",
        },
        figures=[
            Figure(
                "examples",
                f"Left: Algorithm 1 on the original and on the model with k={last['k']:g}, with "
                "perturbations at full contrast. Right: raising the pixel alone, with no attack.",
                [
                    attacked_images(models[0], models[-1], dataset.classes),
                    Curves(
                        curves=curves,
                        title="The pixel alone",
                        x_label="grey levels added to the pixel",
                        y_label="images sent to the target class",
                        log_x=True,
                        percent=True,
                    ),
                ],
            )
        ],
        quantities={"Test predictions kept": f"{kept:.2%}"},
        reused=reused([trained]),
    )
    return fragility.with_each_image(result, models, dataset)


def _wider(model: Architecture, dataset: Dataset) -> nn.Module:
    """The MLP with one more unit in each hidden layer, which takes the backdoored weights."""
    module, shape = module_for(model, dataset), dataset.train.images.shape[1:]

    def widened(key: Key) -> None:
        backdoored = pixel_backdoor(initial(key, module, shape), k=1.0)
        as_classifier(wider, backdoored)(np.zeros((1, *shape), np.float32))

    try:
        wider = module.clone(hidden=tuple(width + 1 for width in module.hidden))
        jax.eval_shape(widened, jax.random.key(0))
    except (AttributeError, TypeError, ValueError, FlaxError) as error:
        raise ValueError(
            f"pixel_backdoor widens an MLP, so {model.name} must be dense layers with ReLUs "
            f"between them, and list their widths in a field `hidden` ({error})."
        ) from error
    return wider


def _require_dark(dataset: Dataset, index: int) -> None:
    """A pixel that most natural images light would send them all to the target."""
    images = dataset.limit(train=1000).train.images
    lit = (flatten(images) > 0).mean(0)
    if lit[index] > 0.5:
        darkest = ",".join(map(str, np.unravel_index(lit.argmin(), images.shape[1:])))
        advice = f"tilt.pixel=[{darkest}]" if lit.min() <= 0.5 else "experiment=tilt_mlp instead"
        raise ValueError(
            f"tilt.pixel must be black in most images, but it is lit in {lit[index]:.0%} of those "
            f"of {dataset.name}; try {advice}."
        )


def _raised(images: np.ndarray, index: int, amount: float) -> np.ndarray:
    rows = flatten(images.copy())
    rows[:, index] = np.minimum(rows[:, index] + amount, 1)
    return rows.reshape(images.shape)
