"""The command's use of JAX's persistent compilation cache."""

import contextlib
import glob
import os
import re
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax

from jaxtilt.store import cache_dir

MOST_BYTES = 2**30
_UNREADABLE = r"Error reading persistent compilation cache entry for '(.*?)':"
_UNWRITABLE = r"Error writing persistent compilation cache entry"


def keep_programs() -> None:
    """Keeps compiled programs between runs. This changes JAX's global settings.

    A user who has given JAX a cache folder gets that folder, with JAX's settings as they are.
    """
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is None:
        folder = cache_dir() / "compiled"
        jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        warnings.filterwarnings("ignore", _UNWRITABLE)  # A read-only cache serves what it has.
        with contextlib.suppress(OSError):
            if settings["jax_compilation_cache_max_size"] >= 0:
                _remove_unstamped(folder)
            elif "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
                _evict(folder)
    if getattr(warnings.showwarning, "func", None) is not _show_or_mend:
        warnings.filterwarnings("always", _UNREADABLE)
        warnings.showwarning = partial(_show_or_mend, warnings.showwarning)


def _evict(folder: Path) -> None:
    """Deletes the programs that were used longest ago, down to `MOST_BYTES`.

    JAX's own limit would read the whole folder at every write, which costs more than compiling the
    many small programs does.
    """
    files = {path: path.stat() for path in folder.iterdir()}
    last_used = {path: max(file.st_atime, file.st_mtime) for path, file in files.items()}
    total = 0
    for path in sorted(files, key=last_used.__getitem__, reverse=True):
        total += files[path].st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


def _remove_unstamped(folder: Path) -> None:
    """Under a limit, JAX writes nothing more once a program lacks the file with its last use."""
    for path in folder.glob("*-cache"):
        if not path.with_name(path.name.removesuffix("cache") + "atime").exists():
            path.unlink(missing_ok=True)


def _show_or_mend(
    show: Callable[..., None], message: Warning | str, *details: object, **keywords: object
) -> None:
    """JAX compiles again what it cannot read, but replaces the file only if that is gone."""
    unreadable = re.match(_UNREADABLE, str(message))
    if unreadable is None:
        show(message, *details, **keywords)
        return
    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    with contextlib.suppress(OSError):
        for path in folder.glob(f"{glob.escape(unreadable[1])}-*-cache"):
            # The warning names only the function. Under zstd, all of its programs go.
            try:
                zlib.decompress(path.read_bytes())
            except zlib.error:
                path.unlink()
