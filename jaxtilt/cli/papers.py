"""The papers' figures, which stand beside a run's only if it has their settings.

A file in configs/experiment/paper may end with a block such as::

    published:
      same: [model, recipe.epochs]
      figures:
        SOURCE:
          QUANTITY: FIGURE

It applies to any run with that file's experiment and data, and its values of the `same` settings.
The quantities are those of `Result.quantities`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import reduce

import yaml

from jaxtilt.cli.catalogue import CONFIGS, options
from jaxtilt.experiments.common.dataset import DataConfig
from jaxtilt.experiments.common.settings import Settings
from jaxtilt.report import Published

KEY = "published"
_ALWAYS = ["experiment", *(f"data.{key.name}" for key in fields(DataConfig) if key.name != "dir")]


def published(
    config: Settings, quantities: Mapping[str, str], settings_of: Callable[[str], Settings]
) -> Iterator[Published]:
    """The figures for this run. `settings_of` gives an experiment file's settings, by its name."""
    for name in options("experiment") if quantities else ():
        if not name.startswith("paper/"):
            continue
        block = yaml.safe_load((CONFIGS / "experiment" / f"{name}.yaml").read_bytes()).get(KEY, {})
        pairs = [
            Published(quantity, figure, quantities[quantity], source)
            for source, figures in block.get("figures", {}).items()
            for quantity, figure in figures.items()
            if quantity in quantities
        ]
        if pairs and _agree(config, settings_of(name), [*_ALWAYS, *block["same"]]):
            yield from pairs


def _agree(run: Settings, paper: Settings, keys: Sequence[str]) -> bool:
    """Another experiment has other keys, so they are read one by one, until two differ."""
    paths = (key.split(".") for key in keys)
    return all(reduce(getattr, path, run) == reduce(getattr, path, paper) for path in paths)
