"""One error for every way in which a file can fail to be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn a failure to parse `path` into a ValueError that names the file and the cause.

    Decoders report damage with a dozen unrelated exception types, hence the wide net.
    """
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
