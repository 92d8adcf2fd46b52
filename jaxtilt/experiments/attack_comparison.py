"""Carlini and Wagner's (2017) table: how far each attack must go to reach each wrong class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxtilt.experiments.common.subject import SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures.comparison import UNITS, comparison_figures
from jaxtilt.experiments.measures.comparison import ComparisonConfig, compare
from jaxtilt.models import ModelConfig
from jaxtilt.report import Published, Result, Row
from jaxtilt.training import Recipe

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

_PAPER_LAYERS: dict[str, Any] = {
    "repeats": 2,
    "kernel": 3,
    "padding": "VALID",
    "dropout": 0.5,
    "carlini": True,
}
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
class Config(SubjectSettings):
    attack: ComparisonConfig


def run(config: Config) -> Result:
    """Compare the attacks on the paper's network, a checkpoint or the user's own classifier."""
    dataset = config.dataset(with_training=False)
    subject = config.subject(dataset)
    comparison = compare(subject.classifier, *dataset.test, config.attack, config.seed)
    rows = comparison.rows(config.seed)
    count, targets = comparison.targets.shape
    by_norm = {norm: [row for row in rows if row["norm"] == norm] for norm in UNITS}
    winners = [min(group, key=lambda row: row["median"]) for group in by_norm.values() if group]
    findings = (
        f"{row['median']:.3g} in {UNITS[row['norm']]} by {row['attack']}"
        if math.isfinite(row["median"])
        else f"unknown in {UNITS[row['norm']]} (most attacks failed)"
        for row in winners
    )
    return Result(
        title=f"Targeted attacks on {subject.name}, on {dataset.name}",
        summary=f"{count} correctly classified {config.data.measured_on} were each sent to "
        f"{targets} wrong class{'es' * (targets > 1)}. The smallest median distances are "
        f"{', '.join(findings)}.",
        threat_model="The attacker knows the weights and perturbs one image within [0, 1], with no "
        "rounding to 8 bits, until a chosen wrong class has the highest logit. Distances are upper "
        "bounds on the smallest.",
        rows=rows,
        labels=["attack", "norm"],
        metrics=["average", "average_success"],
        percent=PERCENT,
        glossary=GLOSSARY,
        figures=comparison_figures(comparison, dataset.classes),
        published=published(config, rows),
        reused=reused([subject.model]),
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
