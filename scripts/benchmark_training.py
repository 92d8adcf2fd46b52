"""Training speed in jaxtilt and in PyTorch, side by side.

    python scripts/benchmark_training.py [--width 8] [--batch 64] [--steps 200]

The model is a WRN-16 or, with `--width 0`, a small convnet of plain Flax layers, as a user's is.

All sides use the paper's SGD recipe on random images that are already on the device. Only jaxtilt
also augments them. Each side compiles in a process of its own; then they are timed one at a time.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import records

Run = Callable[[], object]
ROUNDS = 3


def data(options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    random, count = np.random.default_rng(0), options.steps * options.batch
    return random.integers(0, 256, (count, 32, 32, 3), np.uint8), random.integers(0, 10, count)


def jax_parts(options: argparse.Namespace) -> tuple[Any, Any, Any]:
    import jax
    from flax import linen as nn

    import jaxtilt as jt

    recipe = jt.Recipe(
        epochs=1 + ROUNDS,
        batch_size=options.batch,
        optimizer="sgd",
        learning_rate=0.01,
        weight_decay=1e-3,
        flip=True,
        shift=3,
        rotation=10,
    )
    pool = partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2))
    stages = [layer for size in (32, 64) for layer in (nn.Conv(size, (3, 3)), nn.relu, pool)]
    head = [lambda x: x.reshape(len(x), -1), nn.Dense(128), nn.relu, nn.Dense(10)]
    wide = jt.models.WideResNet(depth=16, width=options.width)
    return jax.random.key(0), wide if options.width else nn.Sequential(stages + head), recipe


def jaxtilt_side(options: argparse.Namespace) -> tuple[Run, int]:
    from jaxtilt.training import epochs

    key, model, recipe = jax_parts(options)
    return partial(next, epochs(key, model, *data(options), recipe)), 1


def jaxtilt_stacked(options: argparse.Namespace, models: int = 4) -> tuple[Run, int]:
    """Several models at once, by vmap over the training step."""
    import jax

    from jaxtilt.training import Batch, init_state, train_step

    key, model, recipe = jax_parts(options)
    images, labels = data(options)
    optimizer = recipe.build(len(images))
    batch = Batch.of(images[: options.batch] / np.float32(255), labels[: options.batch], 10)
    init = jax.vmap(lambda key: init_state(key, model, optimizer, batch.images))
    step = jax.vmap(lambda state, batch: train_step(key, model, optimizer, state, batch))
    batches = jax.tree.map(lambda x: jax.numpy.stack([x] * models), batch)
    loop = jax.jit(lambda s, b: jax.lax.scan(lambda s, _: step(s, b), s, length=options.steps))
    states = jax.jit(init)(jax.random.split(key, models))
    return lambda: jax.block_until_ready(loop(states, batches)), models


def torch_model(width: int) -> Any:
    from torch import nn

    if not width:
        return nn.Sequential(
            *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(4096, 128), nn.ReLU(), nn.Linear(128, 10)),
        )

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.enter = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
            self.body = nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
                nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            )
            same = inputs == outputs
            self.skip = None if same else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

        def forward(self, x: Any) -> Any:
            y = self.enter(x)
            return self.body(y) + (x if self.skip is None else self.skip(y))

    sizes = [16, *(16 * width << (i // 2) for i in range(6))]
    blocks = [Block(sizes[i], sizes[i + 1], 2 if i in (2, 4) else 1) for i in range(6)]
    head = nn.BatchNorm2d(sizes[-1]), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    stem = nn.Conv2d(3, 16, 3, padding=1, bias=False)
    return nn.Sequential(stem, *blocks, *head, nn.Linear(sizes[-1], 10))


def torch_side(options: argparse.Namespace, tuned: bool) -> tuple[Run, int]:
    """Tuned means channels last and, on a GPU, bfloat16, compile and one CUDA graph per step."""
    import torch

    gpu = torch.cuda.is_available()
    device, best = "cuda" if gpu else "cpu", tuned and gpu
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    model = torch_model(options.width).to(device, memory_format=layout)
    optimizer = torch.optim.SGD(
        model.parameters(), 0.01, 0.9, weight_decay=1e-3, fused=best or None
    )
    images, labels = (torch.tensor(array, device=device) for array in data(options))
    images = (images.permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)
    x, y = images[: options.batch].clone(), labels[: options.batch].clone()
    forward = torch.compile(model) if best else model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=best, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()

    graph = torch.cuda.CUDAGraph() if best else None
    if graph is not None:
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            step()

    def run() -> object:
        for part in zip(images.split(options.batch), labels.split(options.batch), strict=True):
            x.copy_(part[0])
            y.copy_(part[1])
            step() if graph is None else graph.replay()
        return next(model.parameters()).sum().item()

    return run, 1


SIDES = {
    "jaxtilt": jaxtilt_side,
    "pytorch": partial(torch_side, tuned=False),
    "pytorch-tuned": partial(torch_side, tuned=True),
    "jaxtilt-4-models": jaxtilt_stacked,
}


def measure(name: str, options: argparse.Namespace, ready: Any, turn: Any) -> None:
    try:
        began = time.perf_counter()
        run, models = SIDES[name](options)
        run()
        first = time.perf_counter() - began
    finally:
        ready.wait()
    times = []
    with turn:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            run()
            times.append(time.perf_counter() - began)
        speed = models * options.steps * options.batch / statistics.median(times)
        records.add(options.out, {"name": name, "images_per_second": speed, "first": first})
    print(
        f"{name:18}{speed:10,.0f} images/s   (first round, with set-up: {first:.0f} s)", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=8)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=200, help="in each timed round")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES)[:3])
    parser.add_argument("--out", type=Path, help="a JSON file to add the results to")
    options = parser.parse_args()
    absent = [name for name in options.sides if "pytorch" in name and not find_spec("torch")]
    for name in absent:
        records.add(options.out, {"name": name, "missing": "torch"})
        print(f"{name:18}not measured: torch is not installed", flush=True)
    sides = [name for name in options.sides if name not in absent]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    context = multiprocessing.get_context("spawn")
    shared = options, context.Barrier(len(sides)), context.Lock()
    workers = [context.Process(target=measure, args=(name, *shared)) for name in sides]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
