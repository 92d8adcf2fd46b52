"""An experiment with no training, for testing the command round it."""

import os
from dataclasses import dataclass
from pathlib import Path

from jaxtilt.checks import number
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings, each
from jaxtilt.report import Result


@dataclass(frozen=True)
class Tilt:
    k: tuple[float, ...]
    d: int = 2

    def __post_init__(self):
        each(number, "tilt.k", self.k, 0)


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    data: DataConfig
    tilt: Tilt
    label: str = "toy"
    plot: bool = True


def run(config):
    with Path(os.environ["JAXTILT_CACHE"], "started").open("a") as log:
        log.write("job\n")
    if Path("stop").exists() and float(Path("stop").read_text()) in config.tilt.k:
        Path("stop").unlink()
        raise KeyboardInterrupt
    if 13 in config.tilt.k and not Path("lucky").exists():
        raise ValueError("Thirteen is unlucky.")
    return Result(
        title="Toy",
        summary="Multiplies.",
        threat_model="None.",
        rows=[{"label": config.label, "k": k, "product": k * config.tilt.d} for k in config.tilt.k],
        labels=["label", "k"],
        metrics=["product"] if config.plot else [],
        files={f"d{config.tilt.d}.txt": lambda path: path.write_text("extra")},
    )
