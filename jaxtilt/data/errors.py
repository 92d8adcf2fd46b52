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
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise ValueError(f"Cannot read {path}: {cause}.") from error
