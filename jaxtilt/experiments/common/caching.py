"""Records of arrays that are made once, and then come from the cache."""

import functools
import hashlib
import importlib.metadata
import logging
import os
import platform
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import jax

import jaxtilt
from jaxtilt import store
from jaxtilt.core.devices import from_first_process
from jaxtilt.core.shapes import PyTree
from jaxtilt.experiments.common import journal

# Raise this when the same settings would now give another model, basis or signal.
REVISION = 1
_GROUPS = {"basis": "bases", "signal": "signals", "measurement": "measurements"}
_PACKAGES = ("jaxtilt", "jax", "jaxlib", "flax", "optax", "numpy")
# What changes the numbers that the same code computes.
_JAX_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)
_VARIABLES = ("XLA_FLAGS", "JAXTILT_CPU_WORKAROUNDS")

Record = TypeVar("Record")
_logger = logging.getLogger(__name__)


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


def resumable(
    make: Callable[[], store.Stored], settings: Mapping[str, object], arrays: PyTree = None
) -> store.Stored:
    """One part of a long job, which is kept in the cache until the job's result is written.

    `settings` and `arrays` must hold everything that it depends on, apart from the code.
    """
    record = journal.current()
    if record is None or not is_writable():
        return make()
    with store.cache_entry("parts", {"code": code_and_devices(), **settings}, arrays) as folder:
        record.parts.append(folder)
        if found := store.fetch(folder / "part.safetensors", "part"):
            if not record.resumed:
                print("Carrying on from where an earlier run stopped.", file=sys.stderr)
            record.resumed = True
            return found
        made = make()
        try:
            store.save(folder / "part.safetensors", "part", *made)
        except OSError as error:
            _logger.warning(f"If this run is stopped, it will have to repeat some work: {error}")
        return made


def is_writable() -> bool:
    """Whether the cache takes new entries. Several hosts all get the first one's answer."""
    folder = store.cache_dir().absolute()
    nearest = next(filter(Path.exists, (folder, *folder.parents)))
    return bool(from_first_process(b"yes" if os.access(nearest, os.W_OK) else b""))


def versions() -> dict[str, str]:
    """Those of Python and of the packages that results depend on."""
    # A clone runs without being installed, and then has no version.
    found = {name: importlib.metadata.distributions(name=name) for name in _PACKAGES}
    known = {name: next((d.version for d in found[name]), "unknown") for name in _PACKAGES}
    return {**known, "python": platform.python_version()}


def code_and_devices() -> list[object]:
    """Settings for a measurement, which must not outlive even a local edit of an attack."""
    return [
        _source_digest(),
        versions(),
        [device.device_kind for device in jax.devices()],
        [jax.config.values[name] for name in _JAX_SETTINGS],
        [os.environ.get(name) for name in _VARIABLES],
    ]


@functools.cache
def _source_digest() -> str:
    """Taken once: an edit during a run does not change the code that is running."""
    sources = sorted(Path(jaxtilt.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
