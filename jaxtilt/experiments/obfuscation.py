"""Defences that obfuscate gradients: how they look, how they are found, and how they fall."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from jax.tree_util import Partial

from jaxtilt import defences
from jaxtilt.attacks import Attack, pgd
from jaxtilt.attacks.driver import attack
from jaxtilt.classifier import Classifier, Randomized, accuracy
from jaxtilt.data import Dataset, Split
from jaxtilt.defences import Obfuscation
from jaxtilt.diagnostics import Diagnosis, diagnose
from jaxtilt.evaluation import evaluate
from jaxtilt.experiments.settings import require_range
from jaxtilt.experiments.subject import Subject, SubjectSettings
from jaxtilt.experiments.trained import fitted_basis, trained_model
from jaxtilt.goals import untargeted
from jaxtilt.progress import progress
from jaxtilt.report import Bars, Figure, Result, Row
from jaxtilt.training import Batch, Context
from jaxtilt.transforms import resize_and_pad

Name = Literal["none", "bit_depth", "jpeg", "resizing", "dither", "purifier", "saturation"]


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
        require_range("defence.bits", self.bits, 1, 8)
        require_range("defence.quality", self.quality, 1, 100)
        require_range("defence.smallest", self.smallest, 0.1, 1)
        require_range("defence.roughness", self.roughness, 0)
        require_range("defence.components", self.components, 1)
        require_range("defence.factor", self.factor, 1)


@dataclass(frozen=True, kw_only=True)
class Attacks:
    """How many images to attack, PGD's steps, Square's queries, and EOT's draws per step."""

    images: int
    steps: int
    queries: int
    draws: int

    def __post_init__(self) -> None:
        for key, least in (("images", 1), ("steps", 1), ("queries", 5), ("draws", 1)):
            require_range(f"attack.{key}", getattr(self, key), least)


@dataclass(frozen=True, kw_only=True)
class Config(SubjectSettings):
    """Each of `defences` is put around the one model. `none` diagnoses it as it is."""

    defences: tuple[Name, ...]
    defence: Strengths
    norm: Literal["linf", "l2"]
    epsilon: float
    attack: Attacks

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.defences or len(set(self.defences)) < len(self.defences):
            raise ValueError("defences must name one or more defences, each once.")
        require_range("epsilon", self.epsilon, 1e-6)


def run(config: Config) -> Result:
    """Attack each defence plainly, diagnose it, and attack it again through its counter."""
    dataset = config.data.load()
    attacked, key = dataset.limit(test=config.attack.images).test, jax.random.key(config.seed)
    builders, basis_reused = _builders(config, dataset)
    subject = _subject(config, dataset)
    rows, diagnoses = [], {}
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
        rows=rows,
        labels=["defence"],
        metrics=["pgd", "countered"],
        percent=["accuracy", "pgd", "frozen_pgd", "evaluate", "countered"],
        glossary={
            "pgd": "Accuracy under PGD on the textbook cross-entropy. Against a random model, "
            "every step takes a fresh draw, which is already EOT with one sample.",
            "frozen_pgd": "The same against one fixed draw of a random model.",
            "evaluate": "Accuracy under `evaluate`, with no counter. Not run on random models.",
            "countered": "Accuracy under PGD through the counter.",
            "failed": "The checks of `diagnose` that failed. diagnosis.txt has their numbers.",
        },
        figures=_figures(rows, diagnoses),
        reused=subject.reused + ["basis"] * basis_reused,
        files={"diagnosis.txt": lambda path: path.write_text(text + "\n", encoding="utf-8")},
    )


def _builders(
    config: Config, dataset: Dataset
) -> tuple[dict[str, Callable[[Classifier], Obfuscation]], bool]:
    strength, draws, reused = config.defence, config.attack.draws, False
    builders: dict[str, Callable[[Classifier], Obfuscation]] = {
        "none": lambda classifier: Obfuscation("none", "none", classifier, classifier),
        "bit_depth": partial(defences.bit_depth, bits=strength.bits),
        "jpeg": partial(defences.jpeg_compression, quality=strength.quality),
        "resizing": partial(defences.random_resizing, smallest=strength.smallest, draws=draws),
        "dither": partial(defences.random_dither, roughness=strength.roughness, draws=draws),
        "saturation": partial(defences.saturation, factor=strength.factor),
    }
    if "purifier" in config.defences:
        require_range("defence.components", strength.components, 1, dataset.test.images[0].size)
        basis, reused = fitted_basis(dataset)
        builders["purifier"] = partial(
            defences.purification, basis=basis, components=strength.components
        )
    return builders, reused


def _subject(config: Config, dataset: Dataset) -> Subject:
    """The user's model, or one trained on resized images, so that it suits every defence."""
    if config.checkpoint is not None or config.classifier is not None:
        return config.subject(dataset)
    trained = trained_model(
        config.model,
        config.recipe,
        dataset,
        config.seed,
        transform=Partial(_resize, np.float32(config.defence.smallest)),
        variant={"transform": "resize_and_pad"},
    )
    name = f"the {config.model.name} model"
    return Subject(trained.classifier, name, trained, ["model"] * trained.reused)


def _resize(smallest: float, context: Context, batch: Batch) -> Batch:
    return batch._replace(images=resize_and_pad(context.key, batch.images, smallest))


def _row(
    config: Config, name: str, example: Obfuscation, diagnosis: Diagnosis, attacked: Split
) -> Row:
    key, (images, labels), defended = jax.random.key(config.seed), attacked, example.defended
    method = pgd(config.epsilon, config.norm, steps=config.attack.steps, loss="cross_entropy")

    def left(method: Attack, classifier: Classifier, **options: Any) -> float:
        outcome = attack(key, method, classifier, images, untargeted(labels), **options)
        return 1 - outcome.success.mean()

    frozen = evaluated = None
    if isinstance(defended, Randomized):
        frozen = left(method, Partial(_frozen, defended, np.uint32(config.seed)), judge=defended)
    else:
        outcome = evaluate(key, defended, images, labels, norm=config.norm, epsilon=config.epsilon)
        evaluated = 1 - outcome.success.mean()
    return {
        "defence": name,
        "kind": example.kind,
        "accuracy": accuracy(defended, images, labels, key),
        "pgd": left(method, defended),
        "frozen_pgd": frozen,
        "evaluate": evaluated,
        "counter": example.counter,
        "countered": left(method, example.countered),
        "masked": diagnosis.masked,
        "failed": ", ".join(check.name for check in diagnosis.checks if check.failed),
    }


def _frozen(classifier: Randomized, seed: jax.Array, images: jax.Array) -> jax.Array:
    return classifier(jax.random.key(seed), images)


def _figures(rows: Sequence[Row], diagnoses: Mapping[Name, Diagnosis]) -> list[Figure]:
    columns = {"no attack": "accuracy", "plain PGD": "pgd", "PGD with the counter": "countered"}
    accuracies = {label: [row[column] for row in rows] for label, column in columns.items()}
    sources = {
        "random points": ("random_sampling", "sampling"),
        "FGSM": ("iterative", "fgsm"),
        "Square": ("black_box", "black_box"),
        "PGD": ("iterative", "pgd"),
        "unbounded PGD": ("unbounded", "pgd"),
    }
    successes = {
        label: [diagnosis[check].numbers[number] for diagnosis in diagnoses.values()]
        for label, (check, number) in sources.items()
    }
    bars = partial(Bars, categories=list(diagnoses), percent=True)
    return [
        Figure(
            "counters",
            "Accuracy of each defended model. The same attack, with the counter, removes what "
            "looked like robustness.",
            [bars(series=accuracies, y_label="accuracy")],
        ),
        Figure(
            "checks",
            "The attacks that `diagnose` compares. With honest gradients, PGD does at least as "
            "well as the three before it, and unbounded PGD fools every image.",
            [bars(series=successes, y_label="correct images fooled")],
        ),
    ]
