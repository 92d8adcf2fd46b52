"""Backdoor defences against the paper's signal, with BadNets and Blended triggers as controls."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np

from jaxtilt import backdoor_defences as defences
from jaxtilt.backdoor_defences import Trigger
from jaxtilt.backdoors.poisoning import poisoned_count
from jaxtilt.checks import number
from jaxtilt.core.intervals import with_share_intervals
from jaxtilt.data import Dataset
from jaxtilt.experiments.common.backdoors import SignalConfig
from jaxtilt.experiments.common.bases import fitted_basis
from jaxtilt.experiments.common.dataset import DataConfig, require_victims
from jaxtilt.experiments.common.settings import distinct
from jaxtilt.experiments.common.trained import reused
from jaxtilt.experiments.measures.defence_trial import DefenceTrial, TrialSettings
from jaxtilt.report import Bars, Figure, ImageGrid, Result, Row

GLOSSARY = {
    "stage": "When the defence acts. After one that screens the training set, the model is trained "
    "again without the flagged images.",
    "detected": "The share of the poisoned training images, or triggered inputs, that is flagged.",
    "false_positives": "The share of the clean ones that is flagged.",
    "accuracy": "On clean images. A rejected input counts as wrong.",
    "attack_success": "Triggered 8-bit images of other classes that are accepted and sent to the "
    "target.",
}


@dataclass(frozen=True, kw_only=True)
class Config(TrialSettings):
    """A trial for each of `triggers`.

    Attributes:
      trusted: the share of the training images that the defender holds, clean, apart from the rest.
    """

    data: DataConfig
    signal: SignalConfig
    triggers: tuple[Literal["signal", "badnets", "blended"], ...]
    trusted: float

    def __post_init__(self) -> None:
        super().__post_init__()
        number("trusted", self.trusted, 0.001, 0.5)
        distinct("triggers", self.triggers)
        if self.signal.count != 1:
            raise ValueError("backdoor_defences takes one signal; set signal.count=1.")


def run(config: Config) -> Result:
    """Poison one model for each trigger, and try every defence on it."""
    whole = config.data.load()
    (mode,), (rate,) = config.poison.mode, config.poison.rate
    target = config.poison.label(whole)
    require_victims(whole, target)
    if (channels := whole.test.images.shape[3]) not in (1, 3):
        raise ValueError(
            f"JPEG, one of the defences, needs grey or RGB images, not {channels} channels."
        )
    parts = whole.hold_out(max(round(config.trusted * len(whole.train.labels)), 2))
    dataset, trusted = dataclasses.replace(parts, test=whole.test), parts.test
    poisoned_count(rate, len(dataset.train.labels))
    triggers: dict[str, Trigger] = {
        name: _trigger(name, config, dataset) for name in config.triggers
    }
    basis, basis_reused = fitted_basis(dataclasses.replace(dataset, train=trusted))

    rows, models = [], {}
    for name, trigger in triggers.items():
        poison = (
            config.poison if name == "signal" else dataclasses.replace(config.poison, boost=1.0)
        )
        poisoning = poison.poisoning(jax.random.key(config.seed), trigger, dataset, mode, rate)
        trial = DefenceTrial.plant(
            config, dataset, trusted=trusted, basis=basis, poisoning=poisoning
        )
        rows += [{"trigger": name, **row} for row in trial.rows()]
        models[f"{name}.safetensors"] = trial.model

    victims = int((dataset.test.labels != target).sum())
    return Result(
        title=f"Backdoor defences on {dataset.name}",
        summary=" ".join(_finding(name, rows) for name in triggers),
        threat_model=f"The attacker adds a trigger to {rate:.2%} of the training "
        f"images and labels them {dataset.classes[target]!r} (mode {mode}), then "
        "adds it to inputs. They do not adapt to any defence. The defender has the poisoned "
        f"training set, the model and {len(trusted.labels)} clean images. Spectral signatures is "
        f"also told the target and its poisoned share. Measured on {config.data.measured_on}.",
        rows=with_share_intervals(rows, accuracy=len(dataset.test.labels), attack_success=victims),
        labels=["trigger", "defence", "stage"],
        metrics=["accuracy", "attack_success"],
        percent=["detected", "false_positives", "accuracy", "attack_success"],
        glossary=GLOSSARY,
        figures=[_bars(rows), _pictures(triggers, dataset.test.images[:6])],
        reused=reused(models.values(), basis_reused),
        files={name: model.save for name, model in models.items()},
    )


def _trigger(name: str, config: Config, dataset: Dataset) -> Trigger:
    shape = dataset.train.images.shape[1:]
    if name == "badnets":
        return defences.badnets(shape)
    if name == "blended":
        return defences.blended(np.random.default_rng(config.seed).random(shape))
    (pattern,) = config.signal.patterns(dataset, config.data.dir)
    return Trigger.of(config.signal.backdoor(pattern, fitted_basis(dataset)[0], dataset))


def _finding(trigger: str, rows: Sequence[Row]) -> str:
    bare, *others = (row for row in rows if row["trigger"] == trigger)
    stopped = [
        row["defence"]
        for row in others
        if row["accuracy"] is not None
        and row["attack_success"] < 0.1
        and row["accuracy"] > bare["accuracy"] - 0.03
    ]
    start = f"The {trigger} trigger works on {bare['attack_success']:.1%} of images"
    if bare["attack_success"] < 0.5:
        return f"{start}, too few to judge the defences by."
    names = ", ".join(stopped) or "none"
    return f"{start}; defences that bring it under 10% within 3 points of accuracy: {names}."


def _bars(rows: Sequence[Row]) -> Figure:
    def panel(column: str, label: str) -> Bars:
        shown = [row for row in rows if row[column] is not None]
        series: dict[str, list[float]] = {}
        for row in shown:
            series.setdefault(row["trigger"], []).append(row[column])
        names = list(dict.fromkeys(row["defence"].replace(" ", "\n") for row in shown))
        return Bars(categories=names, series=series, y_label=label, percent=True)

    panels = [panel("attack_success", "attack success"), panel("accuracy", "clean accuracy")]
    return Figure("defences", "What is left of each attack, and of the accuracy.", panels, 1)


def _pictures(triggers: dict[str, Trigger], images: np.ndarray) -> Figure:
    rows = {"clean": images} | {name: trigger.corrupt(images) for name, trigger in triggers.items()}
    return Figure("triggers", "Images with each trigger.", [ImageGrid(rows=rows)])
