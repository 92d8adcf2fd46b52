"""Short work on a second thread. Tracing holds Python's lock, but compiling and running do not."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from jaxtilt.core.devices import lanes

Value = TypeVar("Value")


@contextlib.contextmanager
def meanwhile(work: Callable[[], Value], *, is_short: bool) -> Iterator[Callable[[], Value]]:
    """Starts `work` on a spare core, and yields a function that waits for its value.

    Ctrl-C cannot stop a thread, so work that is not short is left until its value is asked for. So
    is all work on several hosts, which must run their programs in one order.
    """
    if not is_short or lanes() == 1 or jax.process_count() > 1:
        yield functools.cache(work)
        return
    x64, precision = jax.enable_x64.value, jax.default_matmul_precision.value

    def call() -> Value:
        with jax.enable_x64(x64), jax.default_matmul_precision(precision):
            return work()

    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(contextvars.copy_context().run, call).result
