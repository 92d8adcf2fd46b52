"""The workarounds as Linen's ``Conv`` takes them, for the bundled models."""

from collections.abc import Callable, Sequence
from functools import partial

from jaxtilt.cpu import switch
from jaxtilt.cpu.convolution import Padding, convolve
from jaxtilt.cpu.patches import Features, Kernel
from jaxtilt.cpu.training import for_training


def convolution(train: bool) -> Callable[..., Features] | None:
    """A ``conv_general_dilated`` for a layer without dilation or groups. None is Linen's own."""
    return partial(_fastest, train) if switch.enabled() else None


def _fastest(
    train: bool, x: Features, kernel: Kernel, strides: Sequence[int], padding: Padding, **_: object
) -> Features:
    if train:
        return for_training(x, kernel, strides, padding)
    if kernel.shape[:2] == tuple(strides) == (1, 1):
        return x @ kernel[0, 0]
    return convolve(x, kernel, strides, padding)
