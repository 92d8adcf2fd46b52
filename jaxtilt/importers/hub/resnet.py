"""He et al.'s (2016) ImageNet ResNets, with timm's layer names."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
from flax import linen as nn

from jaxtilt.data.framing import Framing
from jaxtilt.importers.hub.inputs import normalised

# For each architecture, the blocks in each stage and whether they are bottlenecks.
ARCHITECTURES = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}

# Transformers' names for the same layers, with its numbers from 0.
_UNIT = {"convolution": "conv", "normalization": "bn"}
_SHORTCUT = {"convolution": "downsample.0", "normalization": "downsample.1"}


def timm_name(name: str) -> str:
    """The name here of a weight of Transformers' ResNet. Any other name stays as it is.

    >>> timm_name("resnet.encoder.stages.0.layers.2.layer.1.normalization.bias")
    'layer1.2.bn2.bias'
    """
    match name.split("."):
        case ["resnet", "embedder", "embedder", part, role] if part in _UNIT:
            return f"{_UNIT[part]}1.{role}"
        case ["resnet", "encoder", "stages", stage, _, block, "shortcut", part, role]:
            return f"layer{int(stage) + 1}.{block}.{_SHORTCUT[part]}.{role}"
        case ["resnet", "encoder", "stages", stage, _, block, "layer", place, part, role]:
            return f"layer{int(stage) + 1}.{block}.{_UNIT[part]}{int(place) + 1}.{role}"
        case ["classifier", "1", role]:
            return f"fc.{role}"
    return name


class ResNet(nn.Module):
    """Images in [0, 1] to logits. BatchNorm uses its stored statistics, in fine-tuning too."""

    classes: int
    blocks: Sequence[int]
    block: Literal["basic", "bottleneck"]
    mean: Sequence[float]
    deviation: Sequence[float]
    class_names: tuple[str, ...] = ()
    framing: Framing | None = None

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def unit(x: jax.Array, names: tuple[str, str], width: int, size: int, stride: int) -> Any:
            x = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name=names[0])(x)
            return nn.BatchNorm(use_running_average=True, name=names[1])(x)

        images = normalised(images, self.mean, self.deviation)
        x = nn.relu(unit(images, ("conv1", "bn1"), 64, 7, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, count in enumerate(self.blocks):
            for block in range(count):
                at, width = f"layer{stage + 1}.{block}", 64 << stage
                stride = 2 if stage and not block else 1
                shapes = [(width, 3, stride), (width, 3, 1)]
                if self.block == "bottleneck":
                    shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                y = x
                for place, shape in enumerate(shapes, 1):
                    y = nn.relu(y) if place > 1 else y
                    y = unit(y, (f"{at}.conv{place}", f"{at}.bn{place}"), *shape)
                if y.shape != x.shape:
                    x = unit(x, (f"{at}.downsample.0", f"{at}.downsample.1"), y.shape[3], 1, stride)
                x = nn.relu(x + y)
        return nn.Dense(self.classes, name="fc")(x.mean((1, 2)))
