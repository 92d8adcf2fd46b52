"""The models of the attack benchmark, each named as its file is.

`outside_models.py` says where other people's come from, and `train_benchmark_models.py` makes the
rest. `evaluate`'s constants were chosen on the training images of those that are not held out.
"""

from typing import NamedTuple


class Subject(NamedTuple):
    """A model's radii, and the peers' settings for it.

    Attributes:
        linf, l2, l1: the ε of bounded attacks.
        steps: DDN's first radius, and FMN's first step in L2, in L∞ and in L1.
        carlini_wagner: the peer's learning rate and first c.
    """

    linf: float
    l2: float
    l1: float
    held_out: bool
    steps: tuple[float, float, float, float] = (1, 1, 10, 0.3)
    carlini_wagner: tuple[float, float] = (0.1, 1.0)


# The peers' settings are the best of a few on training images for the LeNets and ResNet-20. The
# other models take those of the most similar one.
_ROBUST_DIGITS = (3, 1, 10, 1), (0.1, 1.0)
_FRAGILE = (1, 0.1, 0.3, 1), (0.002, 0.01)
_COLOUR = (1, 0.3, 1, 1), (0.01, 0.1)

SUBJECTS = {
    "mnist_cnn_a_robust": Subject(0.3, 2.0, 5.0, False, *_ROBUST_DIGITS),
    "mnist_lenet5_robust": Subject(0.3, 2.0, 3.0, False, *_ROBUST_DIGITS),
    "mnist_cnn_certified": Subject(0.15, 1.2, 6.0, False),
    "mnist_mlp_distilled": Subject(0.05, 1.0, 6.0, False),
    "cifar10_cnn_silu": Subject(4 / 255, 0.5, 2.0, False, *_COLOUR),
    "cifar10_resnet20": Subject(1 / 255, 0.1, 1.0, False, *_FRAGILE),
    "cifar10_cnn_a_robust": Subject(2 / 255, 0.5, 4.0, True, *_COLOUR),
    "cifar10_cnn_certified": Subject(4 / 255, 0.5, 2.0, True, *_COLOUR),
    "cifar10_resnet32": Subject(1 / 255, 0.1, 1.0, True, *_FRAGILE),
    "mnist_lenet5": Subject(0.1, 1.4, 7.0, True),
    "mnist_cnn_gelu": Subject(0.2, 1.5, 10.0, True),
    "mnist_cnn_distilled": Subject(0.1, 1.4, 7.0, True),
    "mnist_mlp_tilted": Subject(0.01, 0.05, 0.15, True, *_FRAGILE),
    "photos_resnet18": Subject(1 / 255, 0.25, 10.0, True, *_COLOUR),
    "digits_lenet": Subject(0.1, 1.4, 7.0, True),
}
