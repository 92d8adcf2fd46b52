"""What an operator is, and what it is told about its call."""

import enum
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import NamedTuple, SupportsInt, TypeVar

import jax
import numpy as np

from jaxtilt.importers.onnx.graph import Shape
from jaxtilt.importers.onnx.tensors import inverse

Operand = jax.Array | np.ndarray
Integers = Sequence[int] | np.ndarray
Item = TypeVar("Item")


class Layout(enum.Enum):
    """How an operator's inputs must be stored."""

    ONNX = "with the axes in the graph's order"
    ELEMENTWISE = "in any order, the same for all after broadcasting"
    AXISWISE = "in any order: the operator asks `Context.axis` where an axis is"
    CHANNELS_LAST = "the first input has its channels last, and any batch size"


class Context(NamedTuple):
    """The circumstances of one call.

    Attributes:
        xp: NumPy if all inputs are known at trace time, and otherwise ``jax.numpy``.
        opset: the version of the operator set.
        outputs: how many results the node takes.
        order: for each stored axis of the first input, which of the graph's axes it is.
    """

    xp: ModuleType
    opset: int
    outputs: int
    order: Shape

    def axis(self, axis: SupportsInt) -> int:
        """Where one of the graph's axes is stored."""
        return inverse(self.order)[int(axis)]

    def axes(self, axes: Iterable[SupportsInt]) -> Shape:
        """`axis`, for several."""
        return tuple(map(self.axis, axes))

    def stored(self, per_axis: Sequence[Item]) -> list[Item]:
        """One item for each of the graph's axes, in the stored order."""
        return [per_axis[axis] for axis in self.order]

    def restored(self, x: Operand) -> Operand:
        """With the axes in the graph's order, as any result of another rank must have them."""
        return x.transpose(inverse(self.order))


class Operator(NamedTuple):
    """``function(context, *inputs, **attributes)``, and the inputs that it needs at trace time."""

    function: Callable[..., Operand | Sequence[Operand]]
    layout: Layout = Layout.ONNX
    static: tuple[int, ...] = ()


def integers(values: Integers) -> Shape:
    """An attribute, or an input that is known at trace time, as Python integers."""
    return tuple(int(value) for value in np.ravel(values))
