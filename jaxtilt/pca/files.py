"""Bases in files."""

from pathlib import Path

import jax
import jax.numpy as jnp

from jaxtilt import store
from jaxtilt.pca.basis import Basis


def save_basis(path: str | Path, basis: Basis) -> None:
    """Write a basis. Keep it with your steganograms: a refitted one will not decode them."""
    store.save(path, "basis", basis)


def load_basis(path: str | Path) -> Basis:
    """The basis that `save_basis` wrote."""
    return jax.tree.map(jnp.asarray, Basis(**store.load(path, "basis").arrays))
