"""Data parallelism: one mesh axis over every device, and threads over a CPU's cores."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "data"
MAX_LANES = 8
CALL_SECONDS = 1.0
# On CPU, jax 0.12 holds on to each step's scratch memory until the call ends.
MOST_STEPS_ON_CPU, MOST_STEPS = 16, 256

Tree = TypeVar("Tree")
Item = TypeVar("Item")
Result = TypeVar("Result")


def data_mesh(devices: Sequence[jax.Device] | None = None) -> Mesh:
    """A one-axis mesh over `devices`; by default over all devices of all processes."""
    return Mesh(np.array(jax.devices() if devices is None else devices), (AXIS,))


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    """A copy of `tree` on every device. Every process must pass the same values."""
    return _place(tree, NamedSharding(mesh, PartitionSpec()))


def shard(tree: Tree, mesh: Mesh) -> Tree:
    """`tree` split along its first axis. Every process must pass the same values."""
    return _place(tree, NamedSharding(mesh, PartitionSpec(AXIS)))


def on_cpu() -> bool:
    """Whether programs run on the CPU, where XLA wants small batches."""
    return jax.default_backend() == "cpu"


def lanes() -> int:
    """How many programs to keep running at once.

    XLA spreads a small convolution badly over a CPU's cores: one thread per core, each with its
    own images, gets up to 1.7 times more out of two of them.
    """
    if not on_cpu() or jax.device_count() > 1:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_LANES)


def map_lanes(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """``map(function, items)`` on `lanes()` threads, with the caller's precision."""
    items = list(items)
    if lanes() == 1 or len(items) == 1:
        yield from map(function, items)
        return
    x64 = jax.enable_x64.value
    precision = jax.default_matmul_precision.value

    def call(item: Item) -> Result:
        with jax.enable_x64(x64), jax.default_matmul_precision(precision):
            return function(item)

    pool = ThreadPoolExecutor(lanes())
    try:
        yield from pool.map(call, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Pace:
    """How many steps to put in each call of a compiled loop: ``with pace as steps: call(steps)``.

    Every call costs a dispatch and, on CPU, the mapping of its working memory, which can be a third
    of a step. So calls are as long as leaves the progress bar and Ctrl-C alive. Several hosts must
    all make the same calls, and cannot go by their clocks.
    """

    def __init__(self, patience: float = 1) -> None:
        self.seconds = patience * CALL_SECONDS
        self.timed = jax.process_count() == 1
        self.most = MOST_STEPS_ON_CPU if on_cpu() else MOST_STEPS
        self.steps = 1 if self.timed else self.most

    def __enter__(self) -> int:
        self.began = time.perf_counter()
        return self.steps

    def __exit__(self, *_: object) -> None:
        if self.timed:
            share = (time.perf_counter() - self.began) / self.seconds
            self.steps = min(math.ceil(self.steps / share), self.most)


def from_first_process(content: bytes) -> bytes:
    """The bytes that process 0 passed, in every process. All must call it."""
    if jax.process_count() == 1:
        return content
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    padded = np.frombuffer(content[:size].ljust(size), np.uint8)
    return multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes() if size else b""


def _place(tree: Tree, sharding: NamedSharding) -> Tree:
    """Across hosts, ``device_put`` refuses keys, and gathers all other data to compare it."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)

    def place(leaf: jax.Array | np.ndarray) -> jax.Array:
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            data = place(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        local = np.asarray(leaf)
        return jax.make_array_from_callback(local.shape, sharding, lambda index: local[index])

    return jax.tree.map(place, tree)
