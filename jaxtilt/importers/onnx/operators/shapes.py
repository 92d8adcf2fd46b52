"""Operators that measure, make, reshape, join and cut arrays."""

import math
from collections.abc import Sequence

import numpy as np

from jaxtilt.importers.onnx.operators.protocol import (
    Context,
    Integers,
    Layout,
    Operand,
    Operator,
    integers,
)


def _shape(on: Context, x: Operand, start: int = 0, end: int | None = None) -> Operand:
    return np.array(x.shape[start:end], np.int64)


def _constant_of_shape(
    on: Context, shape: Integers, value: float = 0.0, dtype: str = "float32"
) -> Operand:
    return np.full(integers(shape), value, dtype)


def _range(on: Context, *bounds: np.ndarray, stash_type: int = 1) -> Operand:
    start, limit, delta = (bound.item() for bound in bounds)
    return np.arange(start, limit, delta).astype(bounds[0].dtype)


def _reshape(on: Context, x: Operand, shape: Integers, allowzero: int = 0) -> Operand:
    sizes = enumerate(integers(shape))
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in sizes])


def _flatten(on: Context, x: Operand, axis: int = 1) -> Operand:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(on: Context, x: Operand, axes: Integers | None = None) -> Operand:
    return x.squeeze(None if axes is None else integers(axes))


def _expand(on: Context, x: Operand, shape: Integers) -> Operand:
    return on.xp.broadcast_to(x, np.broadcast_shapes(x.shape, integers(shape)))


def _split(
    on: Context, x: Operand, split: Integers | None = None, axis: int = 0, num_outputs: int = 0
) -> Sequence[Operand]:
    axis = on.axis(axis)
    sizes = [math.ceil(x.shape[axis] / on.outputs)] * on.outputs if split is None else split
    ends = np.minimum(np.cumsum(sizes), x.shape[axis])
    return on.xp.split(x, integers(ends[:-1]), axis)


def _slice(
    on: Context,
    x: Operand,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Operand:
    starts, ends = integers(starts), integers(ends)
    axes = range(len(starts)) if axes is None else integers(axes)
    steps = [1] * len(starts) if steps is None else integers(steps)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(on.axes(axes), starts, ends, steps, strict=True):
        size = x.shape[axis]
        index[axis] = slice(min(max(start, -size), size), min(max(end, -size - 1), size), step)
    return x[tuple(index)]


def _pad(
    on: Context,
    x: Operand,
    pads: Integers,
    value: Operand | float | None = None,
    axes: Integers | None = None,
    mode: str = "constant",
) -> Operand:
    """Negative padding cuts."""
    widths = np.zeros((x.ndim, 2), int)
    padded = on.axes(range(x.ndim) if axes is None else integers(axes))
    widths[list(padded)] = np.reshape(integers(pads), (2, -1)).T
    kept = tuple(slice(low, -high or None) for low, high in np.maximum(-widths, 0).tolist())
    if mode != "constant":
        return on.xp.pad(x[kept], np.maximum(widths, 0), mode)
    filling = np.ravel(0 if value is None else value)[0]
    return on.xp.pad(x, np.maximum(widths, 0), constant_values=filling)[kept]


def _depth_to_space(on: Context, x: Operand, blocksize: int, mode: str = "DCR") -> Operand:
    count, _, rows, columns = x.shape
    if mode == "DCR":
        x = x.reshape(count, blocksize, blocksize, -1, rows, columns).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(count, -1, blocksize, blocksize, rows, columns).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(count, -1, rows * blocksize, columns * blocksize)


def _space_to_depth(on: Context, x: Operand, blocksize: int, mode: str = "DCR") -> Operand:
    count, channels, rows, columns = x.shape
    rows, columns = rows // blocksize, columns // blocksize
    x = x.reshape(count, channels, rows, blocksize, columns, blocksize)
    x = x.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return x.reshape(count, -1, rows, columns)


def _trilu(on: Context, x: Operand, k: np.ndarray | None = None, upper: int = 1) -> Operand:
    return (on.xp.triu if upper else on.xp.tril)(x, 0 if k is None else k.item())


OPERATORS = {
    "Concat": Operator(
        lambda on, *inputs, axis: on.xp.concatenate(inputs, on.axis(axis)), Layout.AXISWISE
    ),
    "ConstantOfShape": Operator(_constant_of_shape, static=(0,)),
    "DepthToSpace": Operator(_depth_to_space),
    "Expand": Operator(_expand, static=(1,)),
    "Flatten": Operator(_flatten),
    "Pad": Operator(_pad, Layout.AXISWISE, static=(1, 2, 3)),
    "Range": Operator(_range, static=(0, 1, 2)),
    "Reshape": Operator(_reshape, static=(1,)),
    "Shape": Operator(_shape),
    "Size": Operator(lambda on, x: np.array(math.prod(x.shape), np.int64)),
    "Slice": Operator(_slice, Layout.AXISWISE, static=(1, 2, 3, 4)),
    "SpaceToDepth": Operator(_space_to_depth),
    "Split": Operator(_split, Layout.AXISWISE, static=(1,)),
    "Squeeze": Operator(_squeeze, static=(1,)),
    "Tile": Operator(lambda on, x, repeats: on.xp.tile(x, integers(repeats)), static=(1,)),
    "Transpose": Operator(lambda on, x, perm=None: x.transpose(perm)),
    "Trilu": Operator(_trilu, static=(1,)),
    "Unsqueeze": Operator(lambda on, x, axes: on.xp.expand_dims(x, integers(axes)), static=(1,)),
}
