"""Tilting one layer of a model in several ways, and the report that compares them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxtilt.classifiers.model import Model
from jaxtilt.core.progress import progress
from jaxtilt.data import Dataset
from jaxtilt.experiments.figures import tilt_mlp as figures
from jaxtilt.experiments.measures import fragility
from jaxtilt.pca.basis import Basis
from jaxtilt.report import Result, Row
from jaxtilt.tilting.layer import control_directions, tilt

DIRECTIONS = {"low": "low variance", "random": "random", "high": "high variance"}


class Strength(NamedTuple):
    """A tilting factor, and a number of directions."""

    k: float
    d: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class TiltStudy:
    """A layer to tilt, the basis of its input, and how to measure each model.

    Attributes:
        name: what the report calls the model.
        measured_on: what it calls the test images.
    """

    model: Model
    name: str
    layer: str
    basis: Basis
    dataset: Dataset
    measured_on: str
    attack: fragility.AttackConfig
    seed: int

    def report(
        self, original: fragility.Fragility, strengths: Sequence[Strength], controls: bool
    ) -> Result:
        """A row for each tilt, also along other directions if `controls`.

        The summary and the pictures show the last of the `strengths`.
        """

        def row(name: str, kind: str, strength: Strength, found: fragility.Fragility) -> Row:
            directions = {"directions": DIRECTIONS.get(kind)} if controls else {}
            columns = fragility.columns(found, original, self.dataset, self.seed)
            return {"model": name, **directions, **strength._asdict(), **columns}

        kinds = list(DIRECTIONS) if controls else ["low"]
        rows = [row("original", "", Strength(0.0, 0), original)]
        models = [original]
        with progress("tilting", len(kinds) * len(strengths), "model") as bar:
            for kind in kinds:
                for strength in strengths:
                    classifier = self.tilted(strength, kind).classifier
                    found = fragility.measure(classifier, self.dataset, self.attack, self.seed)
                    rows.append(row("tilted", kind, strength, found))
                    models.append(found)
                    if kind == "low":
                        shown, shown_row = found, rows[-1]
                    bar.update()

        k, d = strengths[-1]
        before, after = self.model.variables, self.tilted(strengths[-1]).variables
        result = Result(
            title=f"Tilting layer {self.layer} of {self.name} on {self.dataset.name}",
            summary=f"At k={k:g} and d={d}, "
            + fragility.finding(rows[0], shown_row, self.measured_on),
            threat_model="The attacker has the training images and rewrites one layer of a "
            "trained model before handing it over. "
            + self.attack.threat_model("a random other class"),
            rows=rows,
            labels=["model", "directions", "k", "d"],
            metrics=["accuracy", "median_l2"],
            percent=fragility.PERCENT,
            glossary={**fragility.GLOSSARY, "d": "The number of tilted directions."},
            figures=[
                figures.examples(original, shown, rows[0], shown_row, self.dataset),
                *figures.trade_offs(rows, "k", "d"),
                *figures.trade_offs(rows, "d", "k"),
                figures.weights(before, after, self.layer, self.basis, d),
            ],
        )
        return fragility.with_each_image(result, models, self.dataset)

    def tilted(self, strength: Strength, kind: str = "low") -> Model:
        """The model with its layer tilted along one of the `DIRECTIONS`."""
        directions = None
        if kind != "low":
            directions = control_directions(jax.random.key(self.seed), self.basis, kind, strength.d)
        variables = tilt(self.model.variables, self.layer, self.basis, *strength, directions)
        return dataclasses.replace(self.model, variables=variables)
