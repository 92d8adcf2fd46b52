"""Backdoor signals in files."""

from pathlib import Path

import jax
import jax.numpy as jnp

from jaxtilt import store
from jaxtilt.backdoors.signals import Backdoor


def save_backdoor(path: str | Path, backdoor: Backdoor) -> None:
    """Write a backdoor's signal."""
    store.save(path, "signal", backdoor)


def load_backdoor(path: str | Path) -> Backdoor:
    """The signal that `save_backdoor` or the `poisoning` experiment wrote."""
    return jax.tree.map(jnp.asarray, Backdoor(**store.load(path, "signal").arrays))
