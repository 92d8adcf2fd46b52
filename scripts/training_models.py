"""The networks of the training benchmarks, each in Flax and in PyTorch.

All but the WRNs are made of plain Flax layers, as a user's own module is.
"""

from typing import Any, NamedTuple

CLASSES, GROUPS = 10, 8


class Conv(NamedTuple):
    """A convolution, then the network's norm and activation, then perhaps a 2×2 max pool."""

    outputs: int
    size: int = 3
    stride: int = 1
    depthwise: bool = False
    pool: bool = False


class Stack(NamedTuple):
    """Convolutions, and two dense layers."""

    layers: list[Conv]
    norm: str | None = None
    activation: str = "relu"
    hidden: int = 128


def separable(inputs: int, outputs: int, stride: int) -> list[Conv]:
    return [Conv(inputs, stride=stride, depthwise=True), Conv(outputs, 1)]


WRN_WIDTHS = {"wrn-16-1": 1, "wrn-16-8": 8}
STACKS = {
    "small": Stack([Conv(width, pool=True) for width in (16, 32)]),
    "convnet": Stack([Conv(width, pool=True) for width in (32, 64, 128)], "batch"),
    "vgg": Stack([Conv(width, pool=last) for width in (64, 128, 256) for last in (False, True)]),
    "separable": Stack(
        [Conv(48), *separable(48, 96, 2), *separable(96, 96, 1), Conv(192, stride=2)],
        "group",
        "gelu",
    ),
}
NAMES = [*STACKS, *WRN_WIDTHS]


def in_flax(name: str) -> Any:
    from flax import linen as nn

    import jaxtilt as jt

    if name in WRN_WIDTHS:
        return jt.models.WideResNet(depth=16, width=WRN_WIDTHS[name])
    stack = STACKS[name]

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x: Any, train: bool = False) -> Any:
            for outputs, size, stride, depthwise, pool in stack.layers:
                groups = outputs if depthwise else 1
                x = nn.Conv(outputs, (size, size), stride, size // 2, feature_group_count=groups)(x)
                if stack.norm:
                    x = (
                        nn.BatchNorm(not train) if stack.norm == "batch" else nn.GroupNorm(GROUPS)
                    )(x)
                x = nn.gelu(x, approximate=False) if stack.activation == "gelu" else nn.relu(x)
                x = nn.max_pool(x, (2, 2), (2, 2)) if pool else x
            return nn.Dense(CLASSES)(nn.relu(nn.Dense(stack.hidden)(x.reshape(len(x), -1))))

    return Network()


def in_pytorch(name: str, side: int = 32, inputs: int = 3) -> Any:
    from torch import nn

    if name in WRN_WIDTHS:
        return pytorch_wrn(WRN_WIDTHS[name])
    stack, layers = STACKS[name], []
    for outputs, size, stride, depthwise, pool in stack.layers:
        groups = outputs if depthwise else 1
        layers.append(nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups))
        if stack.norm:
            batch = stack.norm == "batch"
            layers.append(nn.BatchNorm2d(outputs) if batch else nn.GroupNorm(GROUPS, outputs))
        layers.append(nn.GELU() if stack.activation == "gelu" else nn.ReLU(inplace=True))
        layers += [nn.MaxPool2d(2)] if pool else []
        inputs, side = outputs, side // stride // (2 if pool else 1)
    head = nn.Linear(inputs * side**2, stack.hidden), nn.ReLU(), nn.Linear(stack.hidden, CLASSES)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def pytorch_wrn(width: int) -> Any:
    from torch import nn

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
    return nn.Sequential(stem, *blocks, *head, nn.Linear(sizes[-1], CLASSES))
