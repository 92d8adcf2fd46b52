"""Time `find_backdoor` against a plain Neural Cleanse in PyTorch.

    python scripts/neural_cleanse.py MODEL.onnx --rounds 2

The settings are those of the authors' code (bolunwang/backdoor). Their search of a class ends after
1,000 rounds, or after 25 without a smaller mask. With `--rounds`, only that many rounds of one
class are timed, and are scaled to the fewest that a whole run can take: 25 for each class.

Wang et al., "Neural Cleanse: Identifying and Mitigating Backdoor Attacks in Neural Networks"
(2019).
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import outside_models
import scipy.stats
import torch
from torch import Tensor
from torch.nn import functional

import jaxtilt as jt

ROUNDS, BATCHES, BATCH = 1000, 31, 32
LEARNING_RATE, BETAS = 0.1, (0.5, 0.9)
FIRST_COST, COST_UP, COST_DOWN = 1e-3, 2, 2**1.5
SUCCESS, PATIENCE, STOPPING_PATIENCE = 0.99, 5, 25
ANOMALY = 2
IMAGES = 100

Network = Callable[[Tensor], Tensor]


def mask_sizes(net: Network, images: Tensor, target: int) -> Iterator[float]:
    """After each round, the size of the smallest mask that has sent 99% of images to `target`."""
    shapes = images.shape[2:], images.shape[1:]
    free = [torch.atanh(0.999 * (2 * torch.rand(shape) - 1)).requires_grad_() for shape in shapes]
    optimiser = torch.optim.Adam(free, LEARNING_RATE, BETAS)
    targets = torch.full((BATCH,), target)
    cost, smallest, stalled, streak, moves = 0.0, math.inf, 0, [], set()
    for _ in range(ROUNDS):
        hits = 0.0
        for rows in torch.randint(len(images), (BATCHES, BATCH)):
            mask, pattern = ((torch.tanh(each) + 1) / 2 for each in free)
            logits = net((1 - mask) * images[rows] + mask * pattern)
            optimiser.zero_grad()
            (functional.cross_entropy(logits, targets) + cost * mask.sum()).backward()
            optimiser.step()
            hits += float((logits.argmax(1) == target).float().mean()) / BATCHES

        works, size = hits >= SUCCESS, float(mask.detach().sum())
        stalled = 0 if works and size < smallest else stalled + (smallest < math.inf)
        smallest = min(smallest, size) if works else smallest
        yield smallest
        if stalled >= STOPPING_PATIENCE and len(moves) == 2:
            return
        streak = [*streak, works] if works in streak else [works]
        if len(streak) == PATIENCE:
            moves = moves | {works} if cost else set()
            cost = (cost * COST_UP or FIRST_COST) if works else cost / COST_DOWN
            streak = []


def verdict(net: Network, images: Tensor, classes: int) -> str:
    sizes = np.array([min(mask_sizes(net, images, target)) for target in range(classes)])
    index = (np.median(sizes) - sizes.min()) / scipy.stats.median_abs_deviation(
        sizes, scale="normal"
    )
    return f"{'suspicious' if index > ANOMALY else 'passed'}, class {sizes.argmin()}, {index:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a model that outside_models.py loads")
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--rounds", type=int, help="time only this many rounds of one class")
    options = parser.parse_args()
    data = jt.data.load(options.data)
    images, classes = data.test.images[:IMAGES], len(data.classes)

    began = time.process_time()
    found = jt.find_backdoor(
        jax.random.key(0), outside_models.jax_classifier(options.model), images
    )
    ours = time.process_time() - began
    print(f"{found!r}: {ours:.1f} CPU seconds, with loading and compiling", flush=True)

    net = outside_models.torch_classifier(options.model)
    inputs = torch.tensor(images / np.float32(255)).permute(0, 3, 1, 2)
    if options.rounds is None:
        began, scale = time.process_time(), 1.0
        outcome = verdict(net, inputs, classes)
    else:
        rounds = mask_sizes(net, inputs, 0)
        next(rounds)
        began, outcome = time.process_time(), "at its earliest stop"
        scale = STOPPING_PATIENCE * classes / len(list(itertools.islice(rounds, options.rounds)))
    theirs = scale * (time.process_time() - began)
    print(f"Neural Cleanse, {outcome}: {theirs:.1f} CPU seconds, {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main()
