"""The cache: one folder for each model, basis or signal, named by a hash of what made it."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import platformdirs

from jaxtilt.core.devices import from_first_process
from jaxtilt.core.shapes import PyTree
from jaxtilt.store import files

_logger = logging.getLogger(__name__)


def cache_dir() -> Path:
    """``JAXTILT_CACHE``, or the user's cache folder."""
    folder = os.environ.get("JAXTILT_CACHE") or platformdirs.user_cache_dir("jaxtilt")
    return Path(folder).expanduser()


def digest(settings: object, arrays: PyTree = None) -> str:
    """A hash of some settings, as JSON can hold them, and of a pytree of arrays."""
    hashed = hashlib.sha256(json.dumps([files.FORMAT, settings], sort_keys=True).encode())
    for name, leaf in files.named(arrays).items():
        is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        values = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
        hashed.update(f"{name}{values.shape}".encode() + values.tobytes())
    return hashed.hexdigest()[:24]


@contextlib.contextmanager
def cache_entry(
    group: str, settings: Mapping[str, object], arrays: PyTree = None
) -> Iterator[Path]:
    """Lock and yield the folder for what these settings and arrays make.

    A parallel job that wants the same entry waits, and then finds it filled. A read-only cache
    serves the entries that it has.
    """
    folder = cache_dir() / group / digest(settings, arrays)
    only_reads = jax.process_index() or (folder.is_dir() and not os.access(folder, os.W_OK))
    try:
        with contextlib.nullcontext() if only_reads else _claimed(folder, settings):
            yield folder
    except OSError as error:
        error.add_note(f"The cache is {cache_dir()}; JAXTILT_CACHE chooses another folder.")
        raise


def fetch(path: Path, kind: str) -> files.Stored | None:
    """A cached file as the first process sees it, or None if it is missing or damaged."""
    present = not jax.process_index() and path.exists()
    content = from_first_process(path.read_bytes() if present else b"")
    try:
        return files.parse(content, path, kind) if content else None
    except ValueError as error:
        _logger.warning("%s; making it again", error)
        return None


@contextlib.contextmanager
def _claimed(folder: Path, settings: Mapping[str, object]) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        held = lock.acquire(timeout=2)
    except filelock.Timeout:
        _logger.warning("Waiting for another run to finish %s", folder)
        held = lock.acquire()
    with held:
        for leftover in folder.glob(".*.partial"):
            leftover.unlink()
        if not (description := folder / "settings.json").exists():
            files.write_atomically(description, json.dumps(settings, indent=2).encode())
        yield
