"""Time one step of PGD adversarial training in jaxtilt, and in PyTorch with torchattacks.

    python scripts/benchmark_adversarial_training.py --batch-sizes 50 512

Both sides train Madry's MNIST network with Adam against PGD at ε=0.3, on random images that are
already on the device, at the library's default precision.
Without `torch` and `torchattacks` only jaxtilt is timed.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np
import peers

import jaxtilt as jt

EPSILON, STEP_SIZE, RATE = 0.3, 0.01, 1e-4

Epoch = Callable[[], object]


def jaxtilt_epoch(images: np.ndarray, labels: np.ndarray, size: int, steps: int) -> Epoch:
    """A function that trains for one more epoch, and waits for the device."""
    model = jt.models.ConvNet(hidden=(1024,), repeats=1, kernel=5, padding="SAME", dropout=0)
    recipe = jt.Recipe(epochs=1000, batch_size=size, learning_rate=RATE, schedule="constant")
    attack = jt.attacks.pgd(EPSILON, steps=steps, step_size=STEP_SIZE)
    transform = jt.defences.adversarial_training(attack)
    run = jt.training.epochs(jax.random.key(0), model, images, labels, recipe, transform=transform)
    return lambda: next(run)


def torch_epoch(images: np.ndarray, labels: np.ndarray, size: int, steps: int) -> Epoch:
    """The same for PyTorch, with channels last and cuDNN's autotuner, which both speed it up."""
    import torch
    from torch import nn

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    torch.backends.cudnn.benchmark = True
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Linear(1024, 10)),
    ).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    attack = peers.load("torchattacks").PGD(model, eps=EPSILON, alpha=STEP_SIZE, steps=steps)
    inputs = torch.tensor(images / np.float32(255), device=device).permute(0, 3, 1, 2)
    targets = torch.tensor(labels, device=device)

    def epoch() -> float:
        for x, y in zip(inputs.split(size), targets.split(size), strict=True):
            loss = nn.functional.cross_entropy(model(attack(x, y)), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def seconds(epoch: Epoch) -> float:
    began = time.perf_counter()
    epoch()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[50])
    parser.add_argument("--attack-steps", type=int, default=40)
    parser.add_argument("--batches", type=int, default=2, help="training steps in one timing")
    parser.add_argument("--repeats", type=int, default=3, help="warm timings; the median counts")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    builders = {"jaxtilt": jaxtilt_epoch}
    if peers.installed("torchattacks"):
        builders["torch"] = torch_epoch
    for size in options.batch_sizes:
        images = random.integers(256, size=(size * options.batches, 28, 28, 1), dtype=np.uint8)
        labels = random.integers(10, size=len(images))
        sides = {
            name: build(images, labels, size, options.attack_steps)
            for name, build in builders.items()
        }
        # The two take turns, so that a change in the machine's load falls on both.
        turns = [[seconds(side) for side in sides.values()] for _ in range(options.repeats + 1)]
        row = {"device": jax.devices()[0].device_kind, "batch_size": size}
        for name, (first, *warm) in zip(sides, zip(*turns, strict=True), strict=True):
            row[f"{name}_first_s"] = round(first, 2)
            row[f"{name}_step_ms"] = round(1000 * statistics.median(warm) / options.batches, 2)
        if "torch" in sides:
            row["speedup"] = round(row["torch_step_ms"] / row["jaxtilt_step_ms"], 2)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
