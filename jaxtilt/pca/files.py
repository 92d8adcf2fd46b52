"""Bases in files."""

from pathlib import Path

import jax
import jax.numpy as jnp

from jaxtilt import store
from jaxtilt.core.shapes import PyTree
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.matrices import Kronecker


def save_basis(path: str | Path, basis: Basis) -> None:
    """Write a basis. Keep it with your steganograms: a refitted one will not decode them."""
    store.save(path, "basis", basis)


def load_basis(path: str | Path) -> Basis:
    """The basis that `save_basis` wrote."""
    return stored_basis(**store.load(path, "basis").arrays)


def stored_basis(mean: PyTree, components: PyTree, variances: PyTree) -> Basis:
    """A basis from the arrays in a file, where the factors of a separable one are a dict."""
    components = Kronecker(**components) if isinstance(components, dict) else components
    return jax.tree.map(jnp.asarray, Basis(mean, components, variances))
