"""Carrying an exception out of a Python callback. JAX would turn it into one of its own."""

import collections
import contextlib
from collections.abc import Iterator

_latest: collections.deque[Exception] = collections.deque(maxlen=8)


@contextlib.contextmanager
def remembering_failures() -> Iterator[None]:
    """For the body of a callback."""
    try:
        yield
    except Exception as error:
        _latest.append(error)
        raise


@contextlib.contextmanager
def raising_originals() -> Iterator[None]:
    """For a call of compiled code that waits for its result."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        for original in reversed(list(_latest)):
            if type(original).__name__ in str(error) and str(original) in str(error):
                raise original from None
        raise
