"""Defences that obfuscate gradients: how they look, how they are found, and how they fall."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt import defences
from jaxtilt.attacks import pgd
from jaxtilt.attacks.driver.entry import attack
from jaxtilt.attacks.goals import untargeted
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.adapters import Classifier, Randomized
from jaxtilt.classifiers.prediction import accuracy
from jaxtilt.core.images import flatten
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.core.progress import progress
from jaxtilt.core.shapes import BatchLogits, Images
from jaxtilt.data import Dataset, Split
from jaxtilt.defences import Obfuscation
from jaxtilt.evaluation import evaluate
from jaxtilt.evaluation.diagnosis import Diagnosis, diagnose
from jaxtilt.evaluation.gradients import GradientWarning
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.journal import note_each_image
from jaxtilt.experiments.common.settings import distinct
from jaxtilt.experiments.common.subject import SubjectSettings
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.figures import obfuscation as figures
from jaxtilt.report import Result, Row
from jaxtilt.training import Batch, Context
from jaxtilt.transforms import resize_and_pad

Name = Literal["none", "bit_depth", "jpeg", "resizing", "dither", "purifier", "saturation"]
Builder = Callable[[Classifier], Obfuscation]


@dataclass(frozen=True, kw_only=True)
class Strengths:
    """The setting of each defence; see `jaxtilt.defences`."""

    bits: int
    quality: int
    smallest: float
    roughness: float
    components: int
    factor: float

    def __post_init__(self) -> None:
        integer("defence.components", self.components, 1)
        try:
            for build in self.builders(draws=1).values():
                build(flatten)  # Each checks its own setting, whatever it is put around.
        except ValueError as error:
            raise ValueError(f"defence.{error}") from None

    def builders(self, draws: int) -> dict[str, Builder]:
        """Every defence but the purifier, which needs data. `draws` is for the counters."""
        return {
            "none": lambda classifier: Obfuscation("none", "none", classifier, classifier),
            "bit_depth": partial(defences.bit_depth, bits=self.bits),
            "jpeg": partial(defences.jpeg_compression, quality=self.quality),
            "resizing": partial(defences.random_resizing, smallest=self.smallest, draws=draws),
            "dither": partial(defences.random_dither, roughness=self.roughness, draws=draws),
            "saturation": partial(defences.saturation, factor=self.factor),
        }


@dataclass(frozen=True, kw_only=True)
class AttackBudgets:
    """How many images to attack, PGD's steps, Square's queries, and EOT's draws per step."""

    images: int
    steps: int
    queries: int
    draws: int

    def __post_init__(self) -> None:
        for key, least in (("images", 1), ("steps", 1), ("queries", 5), ("draws", 1)):
            integer(f"attack.{key}", getattr(self, key), least)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """Each of `defences` is put around the one model. `none` diagnoses it as it is."""

    defences: tuple[Name, ...]
    defence: Strengths
    norm: Literal["linf", "l2", "l1"]
    epsilon: float
    attack: AttackBudgets

    def __post_init__(self) -> None:
        super().__post_init__()
        distinct("defences", self.defences)
        number("epsilon", self.epsilon, 0, strict=True)


def run(config: Config) -> Result:
    """Attack each defence plainly, diagnose it, and attack it again through its counter."""
    dataset = config.dataset(with_training="purifier" in config.defences)
    attacked, key = dataset.limit(test=config.attack.images).test, jax.random.key(config.seed)
    builders, basis_reused = _builders(config, dataset)
    # A model that is trained here sees resized images, so that it suits every defence.
    resize = Partial(_resize, np.float32(config.defence.smallest))
    subject = config.subject(dataset, transform=resize, variant={"transform": "resize_and_pad"})
    rows, diagnoses = [], dict[str, Diagnosis]()
    with progress("defences", len(config.defences), "defence") as bar:
        for name in config.defences:
            example = builders[name](subject.classifier)
            diagnoses[name] = diagnose(
                key,
                example.defended,
                *attacked,
                config.norm,
                epsilon=config.epsilon,
                steps=config.attack.steps,
                queries=config.attack.queries,
            )
            rows.append(_row(config, name, example, diagnoses[name], attacked))
            bar.update()

    flagged = [name for name, diagnosis in diagnoses.items() if diagnosis.masked]
    text = "\n\n".join(f"{name}: {diagnosis}" for name, diagnosis in diagnoses.items())
    shares = ["accuracy", "pgd", "frozen_pgd", "evaluate", "countered"]
    return Result(
        title=f"Obfuscated gradients: {subject.name} on {dataset.name}",
        summary=f"Masked gradients were found in: {', '.join(flagged) or 'no model'}. At "
        f"ε={config.epsilon:g}, plain PGD leaves up to "
        f"{max(row['pgd'] for row in rows):.0%} of {len(attacked.labels)} "
        f"{config.data.measured_on} correct; with the counters, at most "
        f"{max(row['countered'] for row in rows):.0%} remain.",
        threat_model="The attacker knows the weights and the defence, but not its random draws, "
        f"and moves an image by at most {config.epsilon:g} in {config.norm}. Success is a wrong "
        "class from the real defended model: for a random one, in most of 15 new draws.",
        rows=with_share_intervals(rows, **dict.fromkeys(shares, len(attacked.labels))),
        labels=["defence"],
        metrics=["pgd", "countered"],
        percent=shares,
        glossary={
            "pgd": "Accuracy under PGD on the textbook cross-entropy. Against a random model, "
            "every step takes a fresh draw, which is already EOT with one sample.",
            "frozen_pgd": "The same against one fixed draw of a random model.",
            "evaluate": "Accuracy under `evaluate`, with its own counter. Not for random models.",
            "countered": "Accuracy under PGD through the counter.",
            "failed": "The checks of `diagnose` that failed. diagnosis.txt has their numbers.",
        },
        figures=figures.bars(rows, diagnoses),
        reused=reused([subject.model], basis_reused),
        files={"diagnosis.txt": lambda path: path.write_text(text + "\n", encoding="utf-8")},
    )


def _builders(config: Config, dataset: Dataset) -> tuple[dict[str, Builder], bool]:
    """The defences that fit these images, and whether the purifier's basis came from the cache."""
    strength, basis_reused = config.defence, False
    builders = strength.builders(config.attack.draws)
    if "jpeg" in config.defences and (channels := dataset.test.images.shape[3]) not in (1, 3):
        raise ValueError(f"JPEG cannot hold {channels} channels; leave jpeg out of defences.")
    if "purifier" in config.defences:
        integer("defence.components", strength.components, 1, dataset.test.images[0].size)
        basis, basis_reused = fitted_basis(dataset)
        builders["purifier"] = partial(
            defences.purification, basis=basis, components=strength.components
        )
    return builders, basis_reused


def _resize(smallest: float, context: Context, batch: Batch) -> Batch:
    return batch._replace(images=resize_and_pad(context.key, batch.images, smallest))


def _row(
    config: Config, name: str, example: Obfuscation, diagnosis: Diagnosis, attacked: Split
) -> Row:
    key, (images, labels), defended = jax.random.key(config.seed), attacked, example.defended
    method = pgd(config.epsilon, config.norm, steps=config.attack.steps, loss="cross_entropy")

    def left(column: str, classifier: Classifier, judge: Classifier | None = None) -> float:
        outcome = attack(key, method, classifier, images, untargeted(labels), judge=judge)
        note_each_image(f"{name}_{column}", success=outcome.success)
        return 1 - outcome.success.mean()

    frozen = evaluated = None
    if isinstance(defended, Randomized):
        frozen = left(
            "frozen_pgd", Partial(_frozen, defended, np.uint32(config.seed)), judge=defended
        )
    else:
        with warnings.catch_warnings(action="ignore", category=GradientWarning):
            outcome = evaluate(key, defended, images, labels, config.norm, config.epsilon)
        note_each_image(f"{name}_evaluate", success=outcome.success)
        evaluated = 1 - outcome.success.mean()
    return {
        "defence": name,
        "kind": example.kind,
        "accuracy": accuracy(defended, images, labels, key),
        "pgd": left("pgd", defended),
        "frozen_pgd": frozen,
        "evaluate": evaluated,
        "counter": example.counter,
        "countered": left("countered", example.countered),
        "masked": diagnosis.masked,
        "failed": ", ".join(check.name for check in diagnosis.checks if check.failed),
    }


def _frozen(classifier: Randomized, seed: jax.Array, images: Images) -> BatchLogits:
    return classifier(jax.random.key(seed), images)
