"""JAX's persistent compilation cache, made to survive damage.

JAX's own files are never replaced, so one that a full disk or a kill cut short costs a warning and
a compilation in every later run. Under zstd they have no checksum either, and hold machine code.
"""

import contextlib
import os
import zlib
from pathlib import Path

import jax
from jax._src import compilation_cache

from jaxtilt.store.cache import cache_dir


def keep_programs() -> None:
    """Keep every compiled program in the cache. This changes JAX's global settings."""
    jax.config.update("jax_compilation_cache_dir", os.fspath(cache_dir() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX has no public way to choose the storage. Without this hook it would use its own.
    vars(compilation_cache)["get_file_cache"] = lambda path: (_Programs(Path(path)), path)


class _Programs:
    """One file for each key: a CRC-32, then the program. Any fault only means compiling again."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            content = (self._path / key).read_bytes()
            if content[:4] == _checksum(key, program := content[4:]):
                return program
        return None

    def put(self, key: str, program: bytes) -> None:
        with contextlib.suppress(OSError):
            self._path.mkdir(parents=True, exist_ok=True)
            (self._path / key).write_bytes(_checksum(key, program) + program)


def _checksum(key: str, program: bytes) -> bytes:
    return zlib.crc32(program, zlib.crc32(key.encode())).to_bytes(4)
