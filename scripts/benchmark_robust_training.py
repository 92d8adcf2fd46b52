"""The time to a given robust accuracy on MNIST: N-FGSM, beside PGD training here and in PyTorch.

    python scripts/benchmark_robust_training.py [--epsilon 0.1] [--target 0.9]

Every side trains the same small convnet with Adam at a constant rate, until `jt.evaluate` leaves
the target share of test images standing. Training is timed, with its compilation and with N-FGSM's
check for catastrophic overfitting. Judging is not.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import peers
import training_models

import jaxtilt as jt

NETWORK, BATCH, RATE = "small", 64, 2e-3
KEY = jax.random.key(0)


def jaxtilt_side(options: argparse.Namespace, train: Any, single_step: bool) -> Iterator[Any]:
    """The model after each epoch."""
    model = training_models.in_flax(NETWORK)
    recipe = jt.Recipe(
        epochs=options.epochs, batch_size=BATCH, learning_rate=RATE, schedule="constant"
    )
    if single_step:
        transform = jt.defences.n_fgsm(options.epsilon)
    else:
        size = 2.5 * options.epsilon / options.attack_steps
        attack = jt.attacks.pgd(options.epsilon, steps=options.attack_steps, step_size=size)
        transform = jt.defences.adversarial_training(attack)
    for state, _ in jt.training.epochs(KEY, model, *train, recipe, transform=transform):
        yield jt.as_classifier(model, jax.device_get(state.variables))


def pytorch_side(options: argparse.Namespace, train: Any) -> Iterator[Any]:
    import torch

    torch.manual_seed(0)
    model = training_models.in_pytorch(NETWORK, side=28, inputs=1)
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    size = 2.5 * options.epsilon / options.attack_steps
    attack = peers.load("torchattacks").PGD(model, options.epsilon, size, options.attack_steps)
    images = torch.tensor(train.images / np.float32(255)).permute(0, 3, 1, 2)
    labels = torch.tensor(train.labels, dtype=torch.int64)
    for _ in range(options.epochs):
        for places in torch.randperm(len(labels)).split(BATCH):
            x, y = images[places], labels[places]
            loss = torch.nn.functional.cross_entropy(model(attack(x, y)), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        yield model.eval()


SIDES = {
    "jaxtilt-n-fgsm": partial(jaxtilt_side, single_step=True),
    "jaxtilt-pgd": partial(jaxtilt_side, single_step=False),
    "pytorch-pgd": pytorch_side,
}


def judge(options: argparse.Namespace, model: Any, test: Any) -> tuple[float, str]:
    """The robust accuracy, and what found it. PGD alone can show that it is short of the target."""
    goal = jt.untargeted(test.labels)
    fooled = jt.attack(KEY, jt.attacks.pgd(options.epsilon), model, test.images, goal).success
    if (~fooled).mean() < options.target:
        return (~fooled).mean(), "PGD"
    fooled = fooled | jt.evaluate(KEY, model, *test, norm="linf", epsilon=options.epsilon).success
    return (~fooled).mean(), "evaluate"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--epsilon", type=float, default=0.1)
    parser.add_argument("--target", type=float, default=0.9)
    parser.add_argument("--train", type=int, default=10_000, help="images in an epoch")
    parser.add_argument("--test", type=int, default=500, help="images to attack")
    parser.add_argument("--epochs", type=int, default=20, help="at most")
    parser.add_argument("--attack-steps", type=int, default=7, help="of PGD in training")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    options = parser.parse_args()
    dataset = jt.data.load(options.data).limit(train=options.train, test=options.test)
    for name in options.sides:
        if "pytorch" in name and not peers.installed("torchattacks"):
            print(f"{name:16}not measured: torchattacks is not installed")
            continue
        if "pytorch" in name:
            peers.load("torchattacks")  # Importing is not timed on either side.
        seconds, began = 0.0, time.perf_counter()
        for epoch, model in enumerate(SIDES[name](options, dataset.train), 1):
            seconds += time.perf_counter() - began
            robust, by = judge(options, model, dataset.test)
            print(f"{name:16}epoch {epoch:2} {seconds:6.1f} s  {robust:.1%} under {by}", flush=True)
            if robust >= options.target:
                break
            began = time.perf_counter()


if __name__ == "__main__":
    main()
