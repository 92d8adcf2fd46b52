"""A convolution for training, where the program runs long enough to pay for compiling more."""

from collections.abc import Sequence
from functools import partial

import jax
from jax.lax import optimization_barrier

from jaxtilt.cpu import winograd
from jaxtilt.cpu.convolution import Padding, as_pairs, direct, input_gradient
from jaxtilt.cpu.kernel_gradient import kernel_gradient
from jaxtilt.cpu.patches import Features, Kernel, Pairs, is_small, patches


def for_training(x: Features, kernel: Kernel, strides: Sequence[int], padding: Padding) -> Features:
    """A plain 2-D convolution of NHWC images with an HWIO kernel."""
    padding = as_pairs(x, kernel, strides, padding)
    if winograd.suits(x, kernel, strides, padding):
        return winograd.convolve(x, kernel)
    return _convolve(x, kernel, tuple(strides), padding)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Features, kernel: Kernel, strides: tuple[int, ...], padding: Pairs) -> Features:
    """The barriers keep the layers around it out of its copies, and its reshapes out of theirs."""
    if not is_small(kernel):
        return optimization_barrier(direct(x, kernel, strides, padding))
    windows = patches(x, kernel.shape[:2], strides, padding)
    return optimization_barrier(windows @ kernel.reshape(-1, kernel.shape[3]))


def _forward(
    x: Features, kernel: Kernel, strides: tuple[int, ...], padding: Pairs
) -> tuple[Features, tuple[Features, Kernel]]:
    x = optimization_barrier(x)
    return _convolve(x, kernel, strides, padding), (x, kernel)


def _backward(
    strides: tuple[int, ...], padding: Pairs, saved: tuple[Features, Kernel], dy: Features
) -> tuple[Features, Kernel]:
    arguments = *saved, strides, padding, optimization_barrier(dy)
    return optimization_barrier(input_gradient(*arguments)), kernel_gradient(*arguments)


_convolve.defvjp(_forward, _backward)
