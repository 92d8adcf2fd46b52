"""Whether a tilt can be exploited by someone who does not know it, and with what access."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtilt import norms
from jaxtilt.attacks.driver.queries import MOST_QUERIES
from jaxtilt.checks import integer, number
from jaxtilt.classifiers.activations import receives_pixels
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.prediction import correct
from jaxtilt.core.intervals import with_interval
from jaxtilt.core.progress import progress
from jaxtilt.data import Dataset, Split
from jaxtilt.evaluation.query_plans import FEWEST_QUERIES
from jaxtilt.experiments.common.architecture import Architecture, initial, module_for
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings, distinct, each
from jaxtilt.experiments.common.trained import reused, trained_model
from jaxtilt.experiments.measures.attackers import BY_QUERIES, Attackers, Distances
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Bars, Figure, Result, Row
from jaxtilt.tilting.layer import tilt
from jaxtilt.training import Recipe

MODELS = ("original", "tilted")
KNOWLEDGE = {False: "no", True: "yes"}
_GLOSSARY = {
    "access": "What the attacker has of the model. For transfer it is a twin, trained from another "
    "seed; for noise, nothing. Those two are measured at radii √2 apart.",
    "basis": "Whether the attacker has the data's PCA basis. They then probe, or add noise, along "
    "its flattest directions alone, or tilt their twin with the same k and d.",
    "original": "The median L2 distance at which the original is fooled. A failure is infinite.",
    "tilted": "The same for the tilted model.",
    "gain": "The best that this access achieves on the original, with or without the basis, over "
    "this row's distance on the tilted model. At 1 the tilt is of no use to the attacker.",
}


@dataclass(frozen=True, kw_only=True)
class TiltConfig:
    k: float
    d: int

    def __post_init__(self) -> None:
        number("tilt.k", self.k)
        integer("tilt.d", self.d, 1)


@dataclass(frozen=True, kw_only=True)
class AttackConfig:
    """The attackers.

    Attributes:
        images: how many to attack, of those that both models classify correctly.
        queries: the budgets of the attacks on scores and on labels.
        flat: how many of the flattest directions an attacker who has the basis tries.
    """

    images: int
    queries: tuple[int, ...]
    flat: int

    def __post_init__(self) -> None:
        integer("attack.images", self.images, 1)
        each(integer, "attack.queries", self.queries, FEWEST_QUERIES, MOST_QUERIES)
        distinct("attack.queries", self.queries)
        integer("attack.flat", self.flat, 1)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    model: Architecture
    recipe: Recipe = field(default_factory=Recipe)
    tilt: TiltConfig
    attack: AttackConfig


class _Attacker(NamedTuple):
    access: str
    has_basis: bool
    distances: Callable[[Attackers], Distances]


def run(config: Config) -> Result:
    """Train a model and its twin, tilt the first, and give both to every attacker."""
    dataset, key = config.data.load(), jax.random.key(config.seed)
    layer = _first_layer(config, dataset)
    seeds = config.seed, config.seed ^ 2**31
    original, twin = (trained_model(config.model, config.recipe, dataset, seed) for seed in seeds)
    basis, basis_reused = fitted_basis(dataset)

    def tilted(model: Model) -> Model:
        variables = tilt(model.variables, layer, basis, config.tilt.k, config.tilt.d)
        return replace(model, variables=variables).classifier

    victims = original.classifier, tilted(original)
    right = [np.asarray(correct(victim, *dataset.test)) for victim in victims]
    chosen = np.flatnonzero(np.all(right, 0))
    chosen = np.random.default_rng(0).permutation(chosen)[: config.attack.images]
    if not len(chosen):
        raise ValueError("No test image is classified correctly by both models; lower tilt.k.")
    sample = Split(dataset.test.images[chosen], dataset.test.labels[chosen])

    flat = basis.flattest(config.attack.flat)
    attackers = list(_attackers(config.attack.queries, flat, twin.classifier, tilted(twin)))
    found = []
    with progress("attacking", len(attackers), "attacker") as bar:
        for attacker in attackers:
            found.append([attacker.distances(Attackers(key, victim, sample)) for victim in victims])
            bar.update()
    rows = _rows(attackers, found, config.seed)
    return Result(
        title=f"Who can exploit a tilt of the {config.model.name} model on {dataset.name}",
        summary=f"At k={config.tilt.k:g} and d={config.tilt.d} the accuracy goes from "
        f"{right[0].mean():.1%} to {right[1].mean():.1%}. " + _finding(rows, len(chosen)),
        threat_model="One party tilts the model. Another has only the access that a row names, and "
        "perturbs one image within [0, 1] until any wrong class wins.",
        rows=rows,
        labels=["access", "basis"],
        metrics=["gain"],
        glossary=_GLOSSARY,
        figures=[_figure(rows)],
        per_image={"test_rows": chosen, "distances": np.array(found)},
        reused=reused([original, twin], basis_reused),
    )


def _first_layer(config: Config, dataset: Dataset) -> str:
    """Its name, checked before any training: the data's basis is that of its input."""
    module, images = module_for(config.model, dataset), dataset.train.images
    variables = initial(jax.random.key(0), module, images.shape[1:])
    model = Model(module, variables, image_shape=images.shape[1:])
    if not model.layers or not receives_pixels(model, model.layers[0], images):
        raise ValueError("experiment=access needs a first layer that is dense and gets the pixels.")
    inputs, outputs = model.layer(model.layers[0]).matrix.shape
    integer("tilt.d", config.tilt.d, 1, min(inputs, outputs))
    integer("attack.flat", config.attack.flat, 1, inputs)
    return model.layers[0]


def _attackers(
    budgets: tuple[int, ...], flat: Basis, twin: Model, tilted_twin: Model
) -> Iterator[_Attacker]:
    yield _Attacker("gradients", False, Attackers.with_gradients)
    for access in BY_QUERIES:
        for queries in sorted(budgets, reverse=True):
            for directions in (None, flat):
                asking = partial(
                    Attackers.with_queries, access=access, queries=queries, directions=directions
                )
                yield _Attacker(f"{queries:,} {access}", directions is not None, asking)
    yield _Attacker("transfer", False, partial(Attackers.with_twin, twin=twin))
    yield _Attacker("transfer", True, partial(Attackers.with_twin, twin=tilted_twin))
    for directions in (None, flat):
        adding = partial(Attackers.with_noise, directions=directions)
        yield _Attacker("noise", directions is not None, adding)


def _rows(attackers: list[_Attacker], found: list[list[Distances]], seed: int) -> list[Row]:
    rows: list[dict[str, Any]] = []
    for attacker, distances in zip(attackers, found, strict=True):
        row: dict[str, Any] = {"access": attacker.access, "basis": KNOWLEDGE[attacker.has_basis]}
        for name, values in zip(MODELS, distances, strict=True):
            row |= with_interval(name, norms.median, values, seed=seed)
        rows.append(row)
    for row in rows:
        best = min(other["original"] for other in rows if other["access"] == row["access"])
        row["gain"] = best / row["tilted"] if np.isfinite(row["tilted"]) else None
    return list(rows)


def _finding(rows: list[Row], images: int) -> str:
    def gains(basis: str) -> str:
        known = [row for row in rows if row["basis"] == basis and row["access"] != "noise"]
        return ", ".join(
            ("not measurably" if row["gain"] is None else f"{row['gain']:.3g}×")
            + f" with {row['access']}"
            for row in known
        )

    plain, flat = (row for row in rows if row["access"] == "noise")
    original = f"against {plain['original']:.2g} on the original"
    if np.isinf(plain["original"]):
        original = "and leaves most of the original's answers as they are"
    return (
        f"On {images} images, the tilt shortens the median distance {gains('no')}. For an attacker "
        f"who has the data's basis it is {gains('yes')}. Noise needs a length of "
        f"{plain['tilted']:.2g}, or {flat['tilted']:.2g} in flat directions, {original}."
    )


def _figure(rows: list[Row]) -> Figure:
    ignorant = [row for row in rows if row["basis"] == "no"]
    knowing = {row["access"]: row for row in rows if row["basis"] == "yes"}
    # Gradients have no use for the basis.
    best = [knowing.get(row["access"], row) for row in ignorant]
    series = {
        "original": (ignorant, "original"),
        "tilted": (ignorant, "tilted"),
        "tilted, attacker has the basis": (best, "tilted"),
    }

    def columns(end: str) -> dict[str, list[float]]:
        return {label: [row[name + end] for row in of] for label, (of, name) in series.items()}

    low, high = columns("_low"), columns("_high")
    bars = Bars(
        categories=[row["access"] for row in ignorant],
        series=columns(""),
        errors={label: [low[label], high[label]] for label in series},
        y_label="median L2 distance",
        log_y=True,
    )
    caption = "How far each attacker must go. A bar is missing where most attacks failed."
    return Figure("access", caption, [bars])
