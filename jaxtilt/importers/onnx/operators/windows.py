"""Convolution and pooling, on channels-last arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtilt.importers.onnx.graph import Shape
from jaxtilt.importers.onnx.operators.protocol import Context, Layout, Operand, Operator

Pairs = tuple[tuple[int, int], ...]
LAX_PADDING = {"SAME_UPPER": "SAME", "SAME_LOWER": "SAME_LOWER", "VALID": "VALID"}


class Window(NamedTuple):
    """A sliding window, in the terms that ``lax`` and Flax use."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    padding: str | Pairs

    @classmethod
    def of(
        cls,
        kernel_shape: Shape,
        strides: Shape = (),
        dilations: Shape = (),
        pads: Shape = (),
        auto_pad: str = "NOTSET",
    ) -> Self:
        """From ONNX's attributes."""
        rank = len(kernel_shape)
        pads = pads or (0,) * 2 * rank
        pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
        ones = (1,) * rank
        padding = LAX_PADDING.get(auto_pad, pairs)
        return cls(kernel_shape, strides or ones, dilations or ones, padding)

    @property
    def reach(self) -> np.ndarray:
        """How many pixels it spans along each axis."""
        return (np.array(self.sizes) - 1) * self.dilations + 1

    def pairs(self, area: Shape) -> np.ndarray:
        """The padding at both ends of each axis of an image."""
        if isinstance(self.padding, str):
            return np.array(lax.padtype_to_pads(area, list(self.reach), self.strides, self.padding))
        return np.array(self.padding)


def _layout(rank: int) -> lax.ConvDimensionNumbers:
    """Channels-last images, and a kernel as ONNX has it."""
    data = (0, rank - 1, *range(1, rank - 1))
    return lax.ConvDimensionNumbers(data, tuple(range(rank)), data)


def _convolve(
    on: Context, x: Operand, kernel: Operand, bias: Operand | None = None, group: int = 1, **at: Any
) -> Operand:
    window = Window.of(at.pop("kernel_shape", kernel.shape[2:]), **at)
    y = lax.conv_general_dilated(
        jnp.asarray(x),
        jnp.asarray(kernel),
        window.strides,
        window.padding,
        rhs_dilation=window.dilations,
        dimension_numbers=_layout(x.ndim),
        feature_group_count=group,
    )
    return y if bias is None else y + bias


def _convolve_transposed(
    on: Context,
    x: Operand,
    kernel: Operand,
    bias: Operand | None = None,
    group: int = 1,
    output_padding: Shape | int = 0,
    output_shape: Shape = (),
    **at: Any,
) -> Operand:
    window, area = (
        Window.of(at.pop("kernel_shape", kernel.shape[2:]), **at),
        np.array(x.shape[1:-1]),
    )
    if output_shape or window.padding in ("SAME", "SAME_LOWER"):
        whole = (area - 1) * window.strides + output_padding + window.reach
        excess = whole - (output_shape or area * window.strides)
        low = excess // 2 if window.padding == "SAME" else excess - excess // 2
        high = excess - low
    else:
        low, high = window.pairs(x.shape[1:-1]).T
    padding = np.stack([window.reach - 1 - low, window.reach - 1 - high + output_padding], 1)
    kernel = kernel.reshape(group, -1, *kernel.shape[1:]).swapaxes(1, 2)
    kernel = jnp.flip(kernel.reshape(-1, *kernel.shape[2:]), range(2, x.ndim))
    y = lax.conv_general_dilated(
        jnp.asarray(x),
        kernel,
        (1,) * len(area),
        padding.tolist(),
        lhs_dilation=window.strides,
        rhs_dilation=window.dilations,
        dimension_numbers=_layout(x.ndim),
        feature_group_count=group,
    )
    return y if bias is None else y + bias


def _pool(
    x: Operand, start: float, combine: Callable[..., jax.Array], window: Window, ceil_mode: int
) -> jax.Array:
    area, padding = np.array(x.shape[1:-1]), window.pairs(x.shape[1:-1])
    if ceil_mode and not isinstance(window.padding, str):
        # A last window may overhang, but must not start in the padding.
        last = -((window.reach - area - padding.sum(1)) // window.strides) * window.strides
        last = np.where(last >= area + padding[:, 0], last - window.strides, last)
        padding[:, 1] = np.maximum(last + window.reach - area - padding[:, 0], 0)
    return lax.reduce_window(
        x,
        np.array(start, x.dtype),
        combine,
        (1, *window.sizes, 1),
        (1, *window.strides, 1),
        [(0, 0), *map(tuple, padding.tolist()), (0, 0)],
        window_dilation=(1, *window.dilations, 1),
    )


def _max_pool(
    on: Context, x: Operand, ceil_mode: int = 0, storage_order: int = 0, **at: Any
) -> Operand:
    lowest = -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else np.iinfo(x.dtype).min
    return _pool(x, lowest, lax.max, Window.of(**at), ceil_mode)


def _average_pool(
    on: Context, x: Operand, ceil_mode: int = 0, count_include_pad: int = 0, **at: Any
) -> Operand:
    window, area = Window.of(**at), x.shape[1:-1]
    if window.sizes == area and not window.pairs(area).any():
        return _global(jnp.mean, x)
    total, counts = _pool(x, 0, lax.add, window, ceil_mode), np.ones((), np.float32)
    for axis, (low, high) in enumerate(window.pairs(area)):
        starts = np.arange(total.shape[1 + axis]) * window.strides[axis] - low
        places = starts[:, None] + np.arange(window.sizes[axis]) * window.dilations[axis]
        first, end = (-low, area[axis] + high) if count_include_pad else (0, area[axis])
        counted = ((first <= places) & (places < end)).sum(1, dtype=np.float32)
        counts = np.multiply.outer(counts, counted)
    return total / (counts.max() if counts.min() == counts.max() else counts[..., None])


def _lp_pool(on: Context, x: Operand, p: int = 2, ceil_mode: int = 0, **at: Any) -> Operand:
    return _pool(jnp.abs(x) ** p, 0, lax.add, Window.of(**at), ceil_mode) ** (1 / p)


def _global(reduction: Callable[..., jax.Array], x: Operand) -> Operand:
    return reduction(x, tuple(range(1, x.ndim - 1)), keepdims=True)


_FUNCTIONS: dict[str, Callable[..., Operand]] = {
    "AveragePool": _average_pool,
    "Conv": _convolve,
    "ConvTranspose": _convolve_transposed,
    "GlobalAveragePool": lambda on, x: _global(jnp.mean, x),
    "GlobalLpPool": lambda on, x, p=2: _global(jnp.sum, jnp.abs(x) ** p) ** (1 / p),
    "GlobalMaxPool": lambda on, x: _global(jnp.max, x),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
}
OPERATORS = {op: Operator(function, Layout.CHANNELS_LAST) for op, function in _FUNCTIONS.items()}
