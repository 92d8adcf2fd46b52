"""Train the benchmark's own small models in PyTorch, and write them as ONNX files.

    python scripts/train_benchmark_models.py MODELS

Each is of a kind that troubles attacks in its own way. A file that exists is kept. All of them
take about five minutes on one core.
"""

import argparse
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import jaxtilt as jt

BATCH = 100
TEMPERATURE = 100.0
# A loss takes the network, images, labels, and the share of its ε that training has reached.
Loss = Callable[[Any, Tensor, Tensor, float], Tensor]


def mlp(activation: Callable[[], nn.Module], shape: tuple[int, ...]) -> nn.Sequential:
    hidden = [nn.Linear(int(np.prod(shape)), 256), activation(), nn.Linear(256, 256), activation()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, 10))


def strided(activation: Callable[[], nn.Module], shape: tuple[int, ...]) -> nn.Sequential:
    first, second = nn.Conv2d(shape[0], 16, 4, 2, 1), nn.Conv2d(16, 32, 4, 2, 1)
    head = [nn.Flatten(), nn.Linear(2 * shape[1] ** 2, 100), activation(), nn.Linear(100, 10)]
    return nn.Sequential(first, activation(), second, activation(), *head)


def pooled(activation: Callable[[], nn.Module], shape: tuple[int, ...]) -> nn.Sequential:
    first = [nn.Conv2d(shape[0], 8, 5, padding=2), activation(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(8, 24, 3, padding=1), activation(), nn.MaxPool2d(2)]
    head = [nn.Flatten(), nn.Linear(24 * (shape[1] // 4) ** 2, 64), activation(), nn.Linear(64, 10)]
    return nn.Sequential(*first, *second, *head)


def plain(net: Any, x: Tensor, y: Tensor, _share: float) -> Tensor:
    return functional.cross_entropy(net(x), y)


def distilled(net: Any, x: Tensor, y: Tensor, _share: float) -> Tensor:
    """Against soft labels, at a temperature that is then dropped, so that the logits are huge."""
    return functional.cross_entropy(net(x) / TEMPERATURE, y, label_smoothing=0.001)


def adversarial(epsilon: float, steps: int, net: Any, x: Tensor, y: Tensor, share: float) -> Tensor:
    radius = share * epsilon
    delta = radius * (2 * torch.rand_like(x) - 1)
    for _ in range(steps):
        loss = plain(net, (x + delta.requires_grad_()).clamp(0, 1), y, share)
        moved = delta.detach() + 2 * radius / steps * torch.autograd.grad(loss, delta)[0].sign()
        delta = moved.clamp(-radius, radius)
    return plain(net, (x + delta).clamp(0, 1), y, share)


def certified(epsilon: float, net: Any, x: Tensor, y: Tensor, share: float) -> Tensor:
    """Interval bound propagation (Gowal et al. 2018), which leaves most ReLUs dead."""
    low, high = (x - share * epsilon).clamp(0, 1), (x + share * epsilon).clamp(0, 1)
    for layer in net:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            sizes = {"weight": layer.weight.abs(), "bias": torch.zeros_like(layer.bias)}
            radius = torch.func.functional_call(layer, sizes, (high - low) / 2)
            centre = layer((high + low) / 2)
            low, high = centre - radius, centre + radius
        else:
            low, high = layer(low), layer(high)
    worst = torch.where(functional.one_hot(y, 10).bool(), low, high)
    return plain(net, x, y, share) + share**2 * functional.cross_entropy(worst, y)


class Recipe(NamedTuple):
    """`tilt` is the factor k by which jaxtilt then tilts the first layer."""

    network: Callable[[tuple[int, ...]], nn.Sequential]
    loss: Loss
    steps: int
    learning_rate: float = 3e-3
    tilt: float | None = None


RECIPES = {
    "mnist_mlp_distilled": Recipe(partial(mlp, nn.ReLU), distilled, 1500, 1e-2),
    "mnist_cnn_certified": Recipe(partial(strided, nn.ReLU), partial(certified, 0.1), 1800, 1e-3),
    "cifar10_cnn_silu": Recipe(partial(strided, nn.SiLU), partial(adversarial, 4 / 255, 2), 1200),
    "mnist_cnn_gelu": Recipe(partial(pooled, nn.GELU), partial(adversarial, 0.2, 3), 900),
    "cifar10_cnn_certified": Recipe(partial(strided, nn.ReLU), partial(certified, 2 / 255), 1800),
    "mnist_cnn_distilled": Recipe(partial(pooled, nn.ReLU), distilled, 900, 1e-2),
    "mnist_mlp_tilted": Recipe(partial(mlp, nn.Tanh), plain, 1500, tilt=100.0),
}


def batches(images: np.ndarray, labels: np.ndarray, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    for rows in np.random.default_rng(0).integers(len(images), size=(count, BATCH)):
        x = torch.tensor(images[rows] / np.float32(255)).permute(0, 3, 1, 2)
        yield x, torch.tensor(labels[rows]).long()


def trained(recipe: Recipe, images: np.ndarray, labels: np.ndarray) -> jt.Model:
    torch.manual_seed(0)
    net = recipe.network((images.shape[3], *images.shape[1:3]))
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.learning_rate, recipe.steps)
    for step, (x, y) in enumerate(batches(images, labels, recipe.steps)):
        optimiser.zero_grad()
        recipe.loss(net, x, y, min(2 * step / recipe.steps, 1)).backward()
        optimiser.step()
        schedule.step()
    model = jt.import_model(net.eval(), image_shape=images.shape[1:])
    if recipe.tilt is None:
        return model
    basis = jt.fit_pca(jt.layer_inputs(model, None, model.layers[0], images[:10_000]))
    tilted = jt.tilt(model.variables, model.layers[0], basis, k=recipe.tilt, d=32)
    return dataclasses.replace(model, variables=tilted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of weights")
    folder = parser.parse_args().folder
    for name, recipe in RECIPES.items():
        if not (file := folder / f"{name}.onnx").exists():
            data = jt.data.load(name.split("_")[0])
            model = trained(recipe, *data.train)
            model.save(file)
            print(f"{name}: {jt.accuracy(model, *data.test):.1%} accurate", flush=True)


if __name__ == "__main__":
    main()
