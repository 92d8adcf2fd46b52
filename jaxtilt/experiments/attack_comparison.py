"""Carlini and Wagner's (2017) table: how far each attack must go to reach each wrong class."""

import math
from dataclasses import dataclass

from jaxtilt.experiments.common.subject import SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures.comparison import UNITS, comparison_figures
from jaxtilt.experiments.measures.comparison import ComparisonConfig, compare
from jaxtilt.report import Result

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
        f"{targets} wrong {'classes' if targets > 1 else 'class'}. "
        f"The smallest median distances are {', '.join(findings)}.",
        threat_model="The attacker knows the weights and perturbs one image within [0, 1], with no "
        "rounding to 8 bits, until a chosen wrong class has the highest logit. Distances are upper "
        "bounds on the smallest.",
        rows=rows,
        labels=["attack", "norm"],
        metrics=["average", "average_success"],
        percent=PERCENT,
        glossary=GLOSSARY,
        figures=comparison_figures(comparison, dataset.classes),
        quantities={
            f"Mean distance, average case: {row['attack']}": f"{row['average']:.3g}" for row in rows
        },
        per_image={"labels": comparison.labels, "targets": comparison.targets}
        | {f"{name}_distances": one.distances for name, one in comparison.measured.items()},
        reused=reused([subject.model]),
    )
