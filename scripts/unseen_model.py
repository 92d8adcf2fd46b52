"""Train a model that no attack was tuned on, for `benchmark_attacks.py --models cifar10_lenet5`.

    python scripts/unseen_model.py MODELS

It has the layers of the LeNet in `outside_models.py`, and gets one epoch of CIFAR-10 in PyTorch.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from outside_models import torch_lenet
from torch import nn

import jaxtilt as jt

BATCH = 100


def main(folder: Path) -> None:
    torch.manual_seed(0)
    layers = nn.ModuleDict(
        {
            "conv1": nn.Conv2d(3, 32, 3),
            "conv2": nn.Conv2d(32, 64, 3),
            "linear1": nn.Linear(4096, 200),
            "linear2": nn.Linear(200, 10),
        }
    )
    weights, train = dict(layers.named_parameters()), jt.data.load("cifar10").train
    images, labels = torch.tensor(train.images).permute(0, 3, 1, 2), torch.tensor(train.labels)
    optimizer = torch.optim.Adam(layers.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, len(labels) // BATCH)
    for x, y in zip(images.split(BATCH), labels.long().split(BATCH), strict=True):
        logits = torch_lenet(weights, x / 255)
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, y).backward()
        optimizer.step()
        schedule.step()
    arrays = {name: value.detach().numpy() for name, value in weights.items()}
    np.savez(folder / "cifar10_lenet5.npz", **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
