"""Array files that are written whole or not at all, and the cache that holds them."""

from jaxtilt.store.cache import cache_dir, cache_entry, digest, fetch
from jaxtilt.store.files import FORMAT, Stored, load, restore, save, write_atomically

__all__ = [
    "FORMAT",
    "Stored",
    "cache_dir",
    "cache_entry",
    "digest",
    "fetch",
    "load",
    "restore",
    "save",
    "write_atomically",
]
