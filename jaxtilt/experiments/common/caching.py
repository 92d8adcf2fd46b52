"""Records of arrays that are made once, and then come from the cache."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import jax

import jaxtilt
from jaxtilt import store
from jaxtilt.core.shapes import PyTree

# Raise this when the same settings would now give another model, basis or signal.
REVISION = 1
_GROUPS = {"basis": "bases", "signal": "signals", "measurement": "measurements"}

Record = TypeVar("Record")


def cached(
    kind: str,
    record: Callable[..., Record],
    make: Callable[[], Record],
    settings: Mapping[str, object],
    arrays: PyTree = None,
) -> tuple[Record, bool]:
    """What `make` returns, a named tuple of type `record`, and whether it came from the cache.

    `settings` and `arrays` must hold everything that it depends on.
    """
    with store.cache_entry(_GROUPS[kind], {"revision": REVISION, **settings}, arrays) as folder:
        if found := store.fetch(folder / f"{kind}.safetensors", kind):
            return record(**found.arrays), True
        made = make()
        store.save(folder / f"{kind}.safetensors", kind, made)
        return made, False


def code_and_devices() -> list[str]:
    """Settings for a measurement, which must not outlive even a local edit of an attack."""
    sources = sorted(Path(jaxtilt.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return [digest, jax.__version__, *(device.device_kind for device in jax.devices())]
