"""Carlini and Wagner's (2017) table: how far each attack must go to reach each wrong class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtilt import attacks, norms
from jaxtilt.attacks.driver import attack
from jaxtilt.checks import integer, one_of
from jaxtilt.classifier import Classifier, predict
from jaxtilt.experiments.intervals import with_interval
from jaxtilt.experiments.subject import SubjectSettings
from jaxtilt.experiments.trained import ModelConfig, Recipe
from jaxtilt.goals import targeted
from jaxtilt.images import as_float
from jaxtilt.progress import progress
from jaxtilt.report import Curve, Curves, Figure, ImageGrid, Published, Result, Row

_FIRST_EPSILON = 1 / 1024
METHODS = {
    "cw_l0": attacks.carlini_wagner("l0", per_pixel=True),
    "cw_l0_literal": attacks.carlini_wagner_literal("l0", per_pixel=True),
    "jsma_logits": attacks.jsma(on="logits"),
    "jsma_probabilities": attacks.jsma(on="probabilities"),
    "cw_l2": attacks.carlini_wagner("l2"),
    "cw_l2_literal": attacks.carlini_wagner_literal("l2"),
    "deepfool": attacks.deepfool(),
    "cw_linf": attacks.carlini_wagner("linf"),
    "cw_linf_literal": attacks.carlini_wagner_literal("linf"),
    "fgsm": attacks.smallest_epsilon(attacks.fgsm(_FIRST_EPSILON), growth=1.25, bisections=4),
    "bim": attacks.smallest_epsilon(attacks.bim(_FIRST_EPSILON)),
}
PERCENT = ("best_success", "average_success", "worst_success")
GLOSSARY = {
    "attack": "cw is Carlini-Wagner. FGSM and BIM search for each image's smallest ε.",
    "norm": "For pixels in [0, 1]. L0 counts pixels, however many of their channels change.",
    "best": "The mean distance to each image's easiest target. As in the paper, means leave out "
    "the failures, so read them together with the success rates.",
    "average": "The mean over all targets, with a 95% bootstrap interval over images.",
    "worst": "The mean distance to the hardest target, over the images that reached them all.",
    "median": "Over all targets, with each failure counted as infinite.",
    "gradients": "Backward passes for one image and target.",
}

_NORM_NAMES = {"l0": "L0 (pixels)", "l2": "L2", "linf": "L∞"}
_EXAMPLE_TARGETS = 9
_PAPER_LAYERS: dict[str, Any] = {"repeats": 2, "kernel": 3, "padding": "VALID", "dropout": 0.5}
_PAPER_RECIPE = Recipe(
    epochs=50, batch_size=128, optimizer="nesterov", learning_rate=0.01, schedule="constant"
)
# For each data set: the network's channels and hidden widths, and the average case's distances.
_PAPER = {
    "mnist": (
        ((32, 64), (200, 200)),
        {"cw_l0": 16, "cw_l2": 1.76, "cw_linf": 0.16, "jsma_logits": 56, "bim": 0.19},
    ),
    "cifar10": (
        ((64, 128), (256, 256)),
        {"cw_l0": 13, "cw_l2": 0.33, "cw_linf": 0.013, "jsma_logits": 58, "bim": 0.014},
    ),
}


@dataclass(frozen=True, kw_only=True)
class ComparisonConfig:
    """What to compare, and on how much.

    Attributes:
        images: how many correctly classified images to attack.
        targets: how many wrong classes to send each to; a random choice if there are more.
        methods: names from `METHODS`.
    """

    images: int
    targets: int = 9
    methods: tuple[str, ...] = tuple(name for name in METHODS if not name.endswith("_literal"))

    def __post_init__(self) -> None:
        integer("attack.images", self.images, 1)
        integer("attack.targets", self.targets, 1)
        if not self.methods:
            raise ValueError("attack.methods needs at least one name.")
        for name in self.methods:
            one_of("attack.methods", name, METHODS)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    attack: ComparisonConfig


class Measured(NamedTuple):
    """One attack's results.

    Attributes:
        distances: a row per image and a column per target; infinite on failure.
        gradients: the mean number of backward passes.
        examples: the first image, as sent to its first few targets.
    """

    norm: str
    distances: np.ndarray
    gradients: float
    examples: np.ndarray


class Comparison(NamedTuple):
    """The attacked images with their labels and targets, and each attack's results."""

    images: np.ndarray
    labels: np.ndarray
    targets: np.ndarray
    measured: Mapping[str, Measured]

    def rows(self, seed: int = 0) -> list[Row]:
        """The paper's table, with a row for each attack."""
        return [
            {"attack": name, "norm": one.norm, **summarise(one.distances, seed)}
            | {"gradients": one.gradients}
            for name, one in self.measured.items()
        ]

    def figures(self, classes: Sequence[str]) -> list[Figure]:
        """Example images, and success against distance."""
        return [_examples(self, classes), _curves(self)]


def compare(
    classifier: Classifier,
    images: np.ndarray,
    labels: np.ndarray,
    config: ComparisonConfig,
    seed: int = 0,
) -> Comparison:
    """Send a seeded sample of the images that `classifier` gets right to each wrong class."""
    key, random = jax.random.key(seed), np.random.default_rng(seed)
    logits = predict(classifier, images, key)
    # Every model gets the same order and targets, so that two comparisons are nearly paired.
    order = random.permutation(len(labels))
    order = order[logits.argmax(-1)[order] == labels[order]][: config.images]
    if not len(order):
        raise ValueError("The classifier gets no image right, so there is nothing to attack.")
    images, labels, classes = images[order], labels[order], logits.shape[1]
    shifts = random.permuted(np.tile(np.arange(1, classes), (len(order), 1)), axis=1)
    targets = np.sort((labels[:, None] + shifts[:, : config.targets]) % classes)
    repeated = np.repeat(images, targets.shape[1], axis=0)

    measured = {}
    with progress("comparing", len(config.methods), "attack") as bar:
        for name in config.methods:
            method = METHODS[name]
            outcome = attack(key, method, classifier, repeated, targeted(targets.ravel()))
            distances = outcome.distance
            if method.norm == "l0":
                pixels = norms.changed_pixels(outcome.images, repeated)
                distances = np.where(outcome.success, pixels, np.inf)
            examples = outcome.images[: min(targets.shape[1], _EXAMPLE_TARGETS)].copy()
            gradients = float(outcome.gradients.mean())
            measured[name] = Measured(
                method.norm, distances.reshape(targets.shape), gradients, examples
            )
            bar.update()
    return Comparison(images, labels, targets, measured)


def summarise(distances: np.ndarray, seed: int = 0) -> dict[str, float]:
    """The best, average and worst case of distances that have a row per image.

    >>> row = summarise(np.array([[1.0, 3.0], [2.0, np.inf]]))
    >>> [row[name] for name in ("best", "average", "worst", "worst_success", "median")]
    [1.5, 2.0, 3.0, 0.5, 2.5]
    """

    def pooled(totals: np.ndarray, counts: np.ndarray, axis: int) -> np.ndarray:
        return np.where(counts.any(axis), totals.sum(axis) / counts.sum(axis), np.inf)

    row: dict[str, float] = {}
    best, worst = distances.min(1, keepdims=True), distances.max(1, keepdims=True)
    for case, values in {"best": best, "average": distances, "worst": worst}.items():
        reached = np.isfinite(values)
        totals = np.where(reached, values, 0).sum(1, dtype=np.float64)
        means = with_interval(case, pooled, totals, reached.sum(1), seed=seed)
        row |= means if case == "average" else {case: means[case]}
        row[f"{case}_success"] = float(reached.mean())
    return row | {"median": float(norms.median(distances))}


def run(config: Config) -> Result:
    """Compare the attacks on the paper's network, a checkpoint or the user's own classifier."""
    dataset = config.data.load()
    subject = config.subject(dataset)
    comparison = compare(subject.classifier, *dataset.test, config.attack, config.seed)
    rows = comparison.rows(config.seed)
    count, targets = comparison.targets.shape
    by_norm = {norm: [row for row in rows if row["norm"] == norm] for norm in _NORM_NAMES}
    winners = [min(group, key=lambda row: row["median"]) for group in by_norm.values() if group]
    findings = (
        f"{row['median']:.3g} in {_NORM_NAMES[row['norm']]} by {row['attack']}" for row in winners
    )
    return Result(
        title=f"Targeted attacks on {subject.name}, on {dataset.name}",
        summary=f"{count} correctly classified {config.data.measured_on} were each sent to "
        f"{targets} wrong classes. The smallest median distances are {', '.join(findings)}.",
        threat_model="The attacker knows the weights and perturbs one image within [0, 1], with no "
        "rounding to 8 bits, until a chosen wrong class has the highest logit. Distances are upper "
        "bounds on the smallest.",
        rows=rows,
        labels=["attack", "norm"],
        metrics=["average", "average_success"],
        percent=PERCENT,
        glossary=GLOSSARY,
        figures=comparison.figures(dataset.classes),
        published=published(config, rows),
        reused=subject.reused,
    )


def published(config: Config, rows: Sequence[Row]) -> list[Published]:
    """The paper's average case, if this run has its data, network and training."""
    name = config.data.name
    if name not in _PAPER or not config.data.is_whole(name) or config.data.classes is not None:
        return []
    (channels, hidden), figures = _PAPER[name]
    model = ModelConfig(name="convnet", channels=channels, hidden=hidden, **_PAPER_LAYERS)
    setup = config.model, config.recipe, config.checkpoint, config.classifier
    if setup != (model, _PAPER_RECIPE, None, None):
        return []
    return [
        Published(
            f"Mean distance, average case: {row['attack']}",
            f"{figure:g}",
            f"{row['average']:.3g}",
            "Carlini and Wagner (2017)",
        )
        for row in rows
        if (figure := figures.get(row["attack"].removesuffix("_literal")))
    ]


def _examples(comparison: Comparison, classes: Sequence[str]) -> Figure:
    clean = np.asarray(as_float(comparison.images[:1]))
    names = dict(enumerate(classes))
    targets = comparison.targets[0, :_EXAMPLE_TARGETS]
    rows, notes = {}, {}
    for name, one in comparison.measured.items():
        label = "\n".join(name.split("_"))
        distances = one.distances[0, :_EXAMPLE_TARGETS]
        rows[label] = np.concatenate([clean, one.examples])
        notes[label] = ["", *(f"{d:.3g}" if np.isfinite(d) else "failed" for d in distances)]
    columns = ["clean", *(f"→ {names.get(target, target)}" for target in targets)]
    caption = "One image, sent to each wrong class by each attack, with the distance below it."
    return Figure("examples", caption, [ImageGrid(rows=rows, columns=columns, notes=notes)])


def _curves(comparison: Comparison) -> Figure:
    curves: dict[str, list[Curve]] = {}
    for name, one in comparison.measured.items():
        distances = np.sort(one.distances.ravel())
        share = np.arange(1, len(distances) + 1) / len(distances)
        curves.setdefault(one.norm, []).append(Curve(name, distances, share, style="steps"))
    panels = [
        Curves(curves=group, x_label=_NORM_NAMES[norm], y_label="targets reached", percent=True)
        for norm, group in curves.items()
    ]
    caption = "The share of all pairs of an image and a target that is reached within a distance."
    return Figure("curves", caption, panels)
