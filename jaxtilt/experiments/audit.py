"""Check a model that you were handed for a hidden tilt, and take it out."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtilt import auditing, norms
from jaxtilt.auditing import Audit
from jaxtilt.auditing.gradients import FEWEST_IMAGES, MOST_DIMENSIONS
from jaxtilt.auditing.network import MOST_LAYER_IMAGES, NetworkAudit
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.classifiers.prediction import predict
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.data import Dataset, Split
from jaxtilt.evaluation import evaluate
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.effort import Effort
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.experiments.common.subject import Subject, SubjectSettings, layer_name
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures import audit as figures
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.fitting import fit_pca
from jaxtilt.report import Result
from jaxtilt.tilting.layer import tilt

FEWEST_ATTACKED, ATTACKED = 4, 100
# About how many passes an image takes to be audited, and to be attacked before and after a repair.
AUDIT_PASSES, ATTACK_PASSES = 30, 200
CANNOT_TELL = "cannot tell"
GLOSSARY = {
    "suspicious": "Whether any check finds a hidden weakness, or that the images are too few "
    "to tell.",
    "images_needed": "Where the audit cannot tell: how many different images will settle it.",
    "gradient_score": "About how many times harder the model would be to fool if it ignored "
    "patterns that it does not need. Ordinary models score near 1.",
    "weight_score": "How much more strongly a layer responds to rare patterns than to common ones, "
    "for the layer where that is highest. Ordinary layers score about 1 or less.",
    "agreement": "The share of images that get the same answer as from the model as received.",
    "median_l2": "The size of the smallest change found that alters the answer, for the median "
    "image. Larger is safer. It is an L2 length, for pixels in [0, 1].",
}


@dataclass(frozen=True, kw_only=True)
class PlantConfig:
    """A tilt to put into the first layer that is read, to see what a finding looks like."""

    k: float | None = None
    d: int = 32

    def __post_init__(self) -> None:
        number("plant.k", self.k or 0)
        integer("plant.d", self.d)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """Settings of `audit`.

    Attributes:
      images: a folder or .npz of unlabelled images, in place of `data`.
      layers: the layers whose weights to read. By default, those that take the image, and all dense
        layers unless there are more than eight.
      repair: whether to repair a suspicious model, and save the result in `out`.
      sample: how many images the gradient audit uses: by default 128, or fewer if they are large or
        the model is costly.
      attack_images: how many images to attack, before and after a repair: by default 100, or fewer
        for a costly model. 0 attacks none.
    """

    images: str | None
    layers: tuple[str | float, ...] | None
    repair: bool
    sample: int | None
    attack_images: int | None
    plant: PlantConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample is not None:
            integer("sample", self.sample, FEWEST_IMAGES)
        if self.attack_images is not None:
            integer("attack_images", self.attack_images, 0)
        if self.images is not None and self.checkpoint is None and self.classifier is None:
            raise ValueError("images= needs a model: give checkpoint or classifier._target_.")
        self.check_out_is_elsewhere()


class _Version(NamedTuple):
    """The model at one stage, with its answers for the test images and its audits."""

    classifier: Classifier
    answers: np.ndarray
    gradients: Audit
    weights: Mapping[str, Audit]

    @property
    def suspicious(self) -> bool:
        return self.gradients.verdict == "suspicious" or bool(self.suspicious_layers)

    @property
    def suspicious_layers(self) -> list[str]:
        return [name for name, audit in self.weights.items() if audit.verdict == "suspicious"]

    @property
    def images_needed(self) -> int | None:
        """How many training images it takes, if no check finds a tilt and some cannot tell."""
        needs = [audit.images_needed or 0 for audit in (self.gradients, *self.weights.values())]
        return None if self.suspicious else max(needs) or None


def run(config: Config) -> Result:
    """Audit, repair what the weights show, and filter what is left."""
    dataset = config.dataset() if config.images is None else _unlabelled(config, config.images)
    if len(dataset.test.labels) < FEWEST_IMAGES:
        raise ValueError(
            f"An audit measures on at least {FEWEST_IMAGES} images, and {dataset.name} gives "
            f"{len(dataset.test.labels)}; take more from the training set: data.hold_out=128."
        )
    subject = config.subject(dataset)
    effort = Effort.of(subject.classifier, dataset.test.images.shape[1:])
    dataset = effort.limited(dataset, config.data.max_test)
    config, advice = _for_effort(config, effort), config.advice()
    key, test = jax.random.key(config.seed), dataset.test
    basis, basis_reused = _image_basis(dataset)
    network = _network(config, subject, dataset, basis)

    def audited(classifier: Classifier, weights: Mapping[str, Audit]) -> _Version:
        found = auditing.audit_model(classifier, test.images, basis, sample=config.sample, key=key)
        return _Version(classifier, predict(classifier, test.images, key).argmax(1), found, weights)

    if network is None:
        received = latest = audited(subject.classifier, {})
    else:
        received = latest = audited(network.model, network.layers)
    versions, files = {"as received": received}, dict[str, Callable[[Path], object]]()
    if config.repair and network is not None and network.suspicious_layers:
        repaired = network.of(network.repaired())
        latest = versions["repaired"] = audited(repaired.model, repaired.layers)
        files[subject.file_name("repaired")] = repaired.model.save
    if config.repair and latest.gradients.suspects.any():
        remove = latest.gradients.suspects
        versions["filtered"] = audited(auditing.filtered(latest.classifier, basis, remove), {})
        files["filter.safetensors"] = partial(auditing.save_filter, basis=basis, remove=remove)

    rows = [
        _row(config, name, version, dataset, received.answers, key)
        for name, version in versions.items()
    ]
    return Result(
        title=f"Audit of {subject.name}",
        summary=_summary(config, rows, received, list(files)) + _left_out(network) + advice,
        threat_model="Whoever supplied the model may have made it react to faint patterns that "
        "natural images lack, so that it passes its tests but obeys changes too small to see. The "
        f"audit has no clean copy of the model, only {len(dataset.train.images)} images of "
        f"{dataset.name} to learn what is natural and {len(test.images)} to measure on. The "
        "distances come from an attacker who knows the model, and any repair or filter.",
        rows=with_share_intervals(rows, accuracy=len(test.labels)),
        labels=["model"],
        metrics=["gradient_score"],
        percent=["accuracy", "agreement"],
        glossary=GLOSSARY,
        figures=figures.spectra(
            {name: version.gradients for name, version in versions.items()},
            received.weights,
            test.images.shape[1:],
        ),
        reused=reused([subject.model], basis_reused),
        files=files,
    )


def _unlabelled(config: Config, path: str) -> Dataset:
    images = config.read_images(path)
    if len(images) < 2 * FEWEST_IMAGES:
        raise ValueError(
            f"An audit needs at least {2 * FEWEST_IMAGES} images; {path} has {len(images)}."
        )
    everything = Split(images, np.zeros(len(images), np.int32))
    held = config.data.hold_out or _held(len(images))
    dataset = Dataset(path, everything, everything, ()).hold_out(held)
    return dataset.limit(config.data.max_train, config.data.max_test)


def _held(count: int) -> int:
    """How many of the unlabelled images are kept out of the basis, to measure on."""
    return min(max(count // 4, FEWEST_IMAGES), 1000)


def _for_effort(config: Config, effort: Effort) -> Config:
    """The settings, with the numbers of images that were left open."""
    sample, attacked = config.sample, config.attack_images
    if sample is None and effort.costly:
        sample = effort.images(2 * FEWEST_IMAGES, passes=AUDIT_PASSES, fewest=FEWEST_IMAGES)
    if attacked is None:
        attacked = effort.images(ATTACKED, passes=ATTACK_PASSES, fewest=FEWEST_ATTACKED)
    return dataclasses.replace(config, sample=sample, attack_images=attacked)


def _image_basis(dataset: Dataset) -> tuple[Basis, bool]:
    """`fitted_basis`, or for large images a separable one, for which a few of them are enough."""
    if dataset.train.images[0].size <= MOST_DIMENSIONS:
        return fitted_basis(dataset)
    return fit_pca(dataset.train.images, separable=True), False


def _network(
    config: Config, subject: Subject, dataset: Dataset, basis: Basis
) -> NetworkAudit | None:
    """The audit of the model's layers, after any planted tilt. A plain function has none."""
    if subject.model is None:
        if config.layers or config.plant.k is not None:
            raise ValueError(
                f"Each of layers and plant.k needs a Flax model or an imported one, but "
                f"{subject.name} gives a function."
            )
        return None
    images = dataset.limit(train=MOST_LAYER_IMAGES).train.images
    whole = basis if basis.size == images[0].size else None
    layers = None
    if config.layers is not None:
        layers = [layer_name(subject.model, name) for name in config.layers]
    network = auditing.audit_network(subject.model, images, layers=layers, basis=whole)
    if config.plant.k is None:
        return network
    if not network.bases:
        raise ValueError(f"plant.k needs a layer that can be read.{_left_out(network)}")
    layer, inputs = next(iter(network.bases.items()))
    variables = tilt(network.model.variables, layer, inputs, config.plant.k, config.plant.d)
    return network.of(dataclasses.replace(network.model, variables=variables))


def _left_out(network: NetworkAudit | None) -> str:
    causes = {} if network is None else network.left_out
    return "".join(f" The weights of {name} were not read: {why}." for name, why in causes.items())


def _row(
    config: Config,
    name: str,
    version: _Version,
    dataset: Dataset,
    received: np.ndarray,
    key: jax.Array,
) -> dict[str, Any]:
    answers, attacked = version.answers, config.attack_images
    worst = max(version.weights, key=lambda layer: version.weights[layer].score, default=None)
    note_each_image(name, predictions=answers)
    row = {
        "model": name,
        "suspicious": version.suspicious,
        "gradient_score": version.gradients.score,
        "weight_score": None if worst is None else version.weights[worst].score,
        "layer": worst,
        "accuracy": (answers == dataset.test.labels).mean() if dataset.classes else None,
        "agreement": (answers == received).mean(),
        "median_l2": None,
    }
    if needed := version.images_needed:
        if config.images is not None:
            needed += _held(math.ceil(needed * 4 / 3))
        row |= {"suspicious": CANNOT_TELL, "images_needed": needed}
    if attacked:
        chosen = np.random.default_rng(0).permutation(len(answers))[:attacked]
        outcome = evaluate(
            key, version.classifier, dataset.test.images[chosen], answers[chosen], "l2"
        )
        note_each_image(name, attacked=chosen, distance=outcome.distance)
        row["median_l2"] = float(norms.median(outcome.distance))
        row["failed_searches"] = np.isinf(outcome.distance).sum()
    return row


def _summary(
    config: Config, rows: list[dict[str, Any]], received: _Version, files: list[str]
) -> str:
    first, last = rows[0], rows[-1]
    text = "" if config.plant.k is None else f"A tilt of k={config.plant.k:g} was planted first. "
    kind = "different images" if config.images is not None else "different training images"
    if first["suspicious"] == CANNOT_TELL:
        return (
            f"{text}The audit cannot tell: the images are too few to separate what the model needs "
            f"from a hidden weakness. Run it again with at least {first['images_needed']} {kind}."
        )
    if not received.suspicious:
        return (
            f"{text}No hidden weakness was found: the model does not react unusually to patterns "
            "that your images lack. This does not show that it is safe. Ordinary models can be "
            "fooled too, and a backdoor that was learnt in training can escape these checks."
        )
    layers = ", ".join(received.suspicious_layers)
    text += (
        "Suspicious: the model reacts strongly to faint patterns that your images hardly contain"
        + (f", in its layer {layers}. " if layers else ". ")
        + "Someone who knows them could change its answers without a visible trace. "
    )
    if not files:
        advice = "could not be singled out" if config.repair else "are removed with repair=true"
        return f"{text}They {advice}."
    text += (
        f"The {last['model']} model ignores them and keeps {last['agreement']:.1%} of the answers"
    )
    if first["median_l2"]:
        ratio = last["median_l2"] / first["median_l2"]
        text += f"; fooling it takes a change {ratio:.3g} times as large"
    if last["suspicious"] == CANNOT_TELL:
        text += f", but it takes at least {last['images_needed']} {kind} to tell that none is left"
    elif last["suspicious"]:
        text += ", but it is still suspicious, so do not rely on it"
    return f"{text}. It is saved as {' and '.join(files)}; your own model is unchanged."
