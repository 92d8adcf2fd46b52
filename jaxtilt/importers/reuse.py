"""Importing a model in memory once, and again only after it has changed."""

import dataclasses
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtilt.importers.fingerprint import fingerprint
from jaxtilt.importers.imported import Imported


class _Imports(NamedTuple):
    """The imports of one model while it has this fingerprint, by their settings."""

    fingerprint: list[Hashable]
    by_settings: dict[str, Imported]


_cache: weakref.WeakKeyDictionary[object, _Imports] = weakref.WeakKeyDictionary()


def reused(convert: Callable[..., Imported], net: object, *settings: Any) -> Imported:
    """``convert(net, *settings)``, or what that gave before if `net` is as it was then."""
    key, known = repr(jax.tree.map(_plain, settings)), _cache.get(net)
    with jax.core.eval_context():  # Inside a jit, the cache must not keep tracers.
        imports = known.by_settings if known and known.fingerprint == fingerprint(net) else {}
        if key not in imports:
            imports[key] = convert(net, *settings)
            _cache[net] = _Imports(fingerprint(net), imports)
    # New dicts, so that a caller who edits the variables does not edit the cache.
    variables = jax.tree.map(lambda leaf: leaf, imports[key].variables)
    return dataclasses.replace(imports[key], variables=variables)


def _plain(value: object) -> object:
    """An array's ``repr`` leaves out digits."""
    return np.asarray(value).tolist()
