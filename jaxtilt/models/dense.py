"""Models of dense layers. The first sees the pixels unscaled, so the images' basis is its own."""

from collections.abc import Sequence

from flax import linen as nn

from jaxtilt.core.images import flatten
from jaxtilt.core.shapes import BatchLogits, Images


class Linear(nn.Module):
    """Logistic regression. With two classes it has a single logit."""

    classes: int = 10

    @nn.compact
    def __call__(self, images: Images) -> BatchLogits:
        outputs = 1 if self.classes == 2 else self.classes
        return nn.Dense(outputs, kernel_init=nn.initializers.zeros)(flatten(images))


class MLP(nn.Module):
    """ReLU layers of the `hidden` widths, named ``Dense_0`` onwards, and a linear output."""

    classes: int = 10
    hidden: Sequence[int] = (512, 512, 512)

    @nn.compact
    def __call__(self, images: Images) -> BatchLogits:
        x = flatten(images)
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.classes)(x)
