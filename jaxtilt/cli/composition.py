"""Composing settings in a process whose Hydra and OmegaConf may belong to someone else."""

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from omegaconf import DictConfig, OmegaConf

from jaxtilt.cli.arguments import literal
from jaxtilt.cli.catalogue import CONFIGS

# Hydra 1.4's notices about 1.5, which is not supported, are nothing a user can act on.
FUTURE_HYDRA = r"(?s).*\bin Hydra 1\.5"

_lock = threading.RLock()


def compose(overrides: Sequence[str], folder: Path | None = None) -> dict[str, Any]:
    """The settings that these overrides give, with the configs in the user's `folder` too."""
    search = [] if folder is None else [f"hydra.searchpath={literal([f'file://{folder}'])}"]
    with _lock, warnings.catch_warnings(), _own_hydra():
        warnings.filterwarnings("ignore", FUTURE_HYDRA)
        hydra.initialize_config_dir(str(CONFIGS), version_base="1.3")
        return resolved(hydra.compose("config", [*overrides, *search]))


def resolved(composed: DictConfig) -> dict[str, Any]:
    """Composed settings as plain values."""
    values = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    return cast(dict[str, Any], values)


@contextlib.contextmanager
def _own_hydra() -> Iterator[None]:
    """Works on copies of Hydra's singletons and OmegaConf's resolvers, then puts those back."""
    plugins = Plugins.instance()
    state = Singleton.get_state()
    originals = {kind: kind() for kind in state["instances"]} | {Plugins: plugins}
    copies = state["instances"] | {Plugins: plugins}
    Singleton.set_state(state | {"instances": copies})
    try:
        GlobalHydra.instance().clear()
        yield
    finally:
        Singleton.set_state(state | {"instances": originals})
