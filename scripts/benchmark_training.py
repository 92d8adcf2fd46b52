"""Training speed in jaxtilt and in PyTorch, side by side.

    python scripts/benchmark_training.py [--models convnet wrn-16-8] [--batch 64] [--steps 200]

All sides use the paper's SGD recipe on random images that are already on the device. Only jaxtilt
also augments them. Each side has a new process for each model, and they take turns, so that a
change in the machine's load falls on all. The first round includes importing and compiling.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import records
import training_models

Run = Callable[[], object]


def data(options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    random, count = np.random.default_rng(0), options.steps * options.batch
    return random.integers(0, 256, (count, 32, 32, 3), np.uint8), random.integers(0, 10, count)


def jax_parts(options: argparse.Namespace) -> tuple[Any, Any, Any]:
    import jax

    import jaxtilt as jt

    recipe = jt.Recipe(
        epochs=1 + options.rounds,
        batch_size=options.batch,
        optimizer="sgd",
        learning_rate=0.01,
        weight_decay=1e-3,
        flip=True,
        shift=3,
        rotation=10,
    )
    return jax.random.key(0), training_models.in_flax(options.model), recipe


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


def torch_side(options: argparse.Namespace, tuned: bool) -> tuple[Run, int]:
    """Tuned means channels last and, on a GPU, bfloat16, compile and one CUDA graph per step."""
    import torch

    gpu = torch.cuda.is_available()
    device, best = "cuda" if gpu else "cpu", tuned and gpu
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    model = training_models.in_pytorch(options.model).to(device, memory_format=layout)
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


# In a side's own process: its run, and how many models that trains.
started: list[tuple[Run, int]] = []


def one_round(name: str, options: argparse.Namespace) -> tuple[float, int]:
    """The seconds that it takes, and the images that it shows."""
    began = time.perf_counter()
    if not started:
        started.append(SIDES[name](options))
    run, models = started[0]
    run()
    return time.perf_counter() - began, models * options.steps * options.batch


def compare(sides: list[str], options: argparse.Namespace) -> None:
    process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(process()) for name in sides}
        turns = [
            [worker.submit(one_round, name, options).result() for name, worker in workers.items()]
            for _ in range(1 + options.rounds)
        ]
    for name, ((first, _), *warm) in zip(sides, zip(*turns, strict=True), strict=True):
        speed = statistics.median(images / seconds for seconds, images in warm)
        row = {"name": name, "model": options.model, "images_per_second": speed, "first": first}
        records.add(options.out, row)
        figures = f"{speed:10,.0f} images/s   (first round, with set-up: {first:.1f} s)"
        print(f"{options.model:12}{name:18}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=training_models.NAMES, default=["wrn-16-8"])
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=200, help="in each timed round")
    parser.add_argument("--rounds", type=int, default=3, help="warm ones; the median counts")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES)[:3])
    parser.add_argument("--out", type=Path, help="a JSON file to add the results to")
    options = parser.parse_args()
    absent = [name for name in options.sides if "pytorch" in name and not find_spec("torch")]
    for name in absent:
        records.add(options.out, {"name": name, "missing": "torch"})
        print(f"{name:18}not measured: torch is not installed", flush=True)
    sides = [name for name in options.sides if name not in absent]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    for model in options.models:
        compare(sides, argparse.Namespace(**vars(options), model=model))


if __name__ == "__main__":
    main()
