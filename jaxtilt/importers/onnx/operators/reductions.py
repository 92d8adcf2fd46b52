"""Sums, extremes and softmaxes along axes."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxtilt.importers.onnx.graph import Shape
from jaxtilt.importers.onnx.operators.protocol import (
    Context,
    Integers,
    Layout,
    Operand,
    Operator,
    integers,
)

Reduction = Callable[[ModuleType, Operand, Shape], Operand]


def _length(xp: ModuleType, x: Operand, axes: Shape) -> Operand:
    """The L2 norm, with a gradient of zero at zero."""
    squares = xp.sum(x * x, axes)
    return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda xp, x, axes: xp.sum(abs(x), axes),
    "ReduceL2": _length,
    "ReduceLogSum": lambda xp, x, axes: xp.log(xp.sum(x, axes)),
    "ReduceLogSumExp": lambda xp, x, axes: (scipy.special if xp is np else jax.nn).logsumexp(
        x, axes
    ),
    "ReduceMax": lambda xp, x, axes: xp.max(x, axes),
    "ReduceMean": lambda xp, x, axes: xp.mean(x, axes),
    "ReduceMin": lambda xp, x, axes: xp.min(x, axes),
    "ReduceProd": lambda xp, x, axes: xp.prod(x, axes),
    "ReduceSum": lambda xp, x, axes: xp.sum(x, axes),
    "ReduceSumSquare": lambda xp, x, axes: xp.sum(x * x, axes),
}


def _reduce(
    reduction: Reduction,
    on: Context,
    x: Operand,
    axes: Integers | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Operand:
    axes = () if axes is None else integers(axes)
    axes = axes if axes or noop_with_empty_axes else tuple(range(x.ndim))
    y = on.xp.expand_dims(reduction(on.xp, x, on.axes(axes)), on.axes(axes))
    y = y.astype(x.dtype) if on.xp is np else y
    return y if keepdims or not axes else on.restored(y).squeeze(axes)


def _extreme(
    name: str, on: Context, x: Operand, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Operand:
    find = partial(getattr(on.xp, name), axis=axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - find(on.xp.flip(x, axis)) if select_last_index else find(x)


def _softmax(
    function: Callable[..., jax.Array], on: Context, x: Operand, axis: int | None = None
) -> Operand:
    """Before opset 13, it spans all the axes from `axis` on."""
    if on.opset >= 13:
        return function(x, on.axis(-1 if axis is None else axis))
    return function(x, on.axes(range(x.ndim)[1 if axis is None else axis :]))


def _cumulative_sum(
    on: Context, x: Operand, axis: np.ndarray, exclusive: int = 0, reverse: int = 0
) -> Operand:
    along = on.axis(axis.item())
    y = on.xp.cumsum(on.xp.flip(x, along) if reverse else x, along)
    y = on.xp.flip(y, along) if reverse else y
    return y - x if exclusive else y


def _lp_normalization(on: Context, x: Operand, axis: int = -1, p: int = 2) -> Operand:
    axes = on.axes([axis])
    norm = jnp.expand_dims(_REDUCTIONS[f"ReduceL{p}"](jnp, x, axes), axes)
    return x / jnp.where(norm == 0, 1, norm)


OPERATORS = {
    **{
        op: Operator(partial(_reduce, reduction), Layout.AXISWISE, static=(1,))
        for op, reduction in _REDUCTIONS.items()
    },
    "ArgMax": Operator(partial(_extreme, "argmax")),
    "ArgMin": Operator(partial(_extreme, "argmin")),
    "CumSum": Operator(_cumulative_sum, Layout.AXISWISE, static=(1,)),
    "LogSoftmax": Operator(partial(_softmax, jax.nn.log_softmax), Layout.AXISWISE),
    "LpNormalization": Operator(_lp_normalization, Layout.AXISWISE),
    "Softmax": Operator(partial(_softmax, jax.nn.softmax), Layout.AXISWISE),
}
