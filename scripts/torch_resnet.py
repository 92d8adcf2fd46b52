"""He et al.'s (2016) CIFAR-10 ResNet-20 as an ordinary PyTorch module."""

from pathlib import Path

import numpy as np
import torch
from outside_models import DEVIATION, MEAN
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    """Where it halves the image, its shortcut is padded with zeros."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, width // inputs, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.padding = (width - inputs) // 2

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.padding:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return (x + y).relu()


class ResNet20(nn.Module):
    """From channels-first images in [0, 1] to logits."""

    def __init__(self) -> None:
        super().__init__()
        for name, value in (("mean", MEAN), ("deviation", DEVIATION)):
            self.register_buffer(name, torch.tensor(value).view(3, 1, 1), persistent=False)
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(inputs, width), Block(width, width), Block(width, width))
            for inputs, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.bn1(self.conv1((x - self.mean) / self.deviation)).relu()
        return self.linear(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


def load(path: Path) -> ResNet20:
    """With the weights of ``cifar10_resnet20.npz``, in PyTorch's faster channels-last layout."""
    net = ResNet20()
    net.load_state_dict({name: torch.tensor(value) for name, value in np.load(path).items()})
    return net.eval().to(memory_format=torch.channels_last)
