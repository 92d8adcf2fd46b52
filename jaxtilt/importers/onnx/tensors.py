"""Values that depend on the images: for any batch size, and in the layout that is fast.

A graph always runs at the batch size of its file, or at 1 if that is open, so a size that is
written into a ``Reshape`` stays right. A larger batch is several such groups at once. And a
``Transpose`` moves no data: it only changes the record of which stored axis is which.
"""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Shaped

from jaxtilt.importers.onnx.graph import Shape


@dataclass(frozen=True)
class Tensor:
    """A value of the graph, for every group of images.

    Attributes:
        data: the groups, joined along the first stored axis.
        shape: the shape that the graph sees.
        order: for each stored axis, which of the graph's axes it is.
        groups: how many groups there are.
    """

    data: Shaped[Array, "rows ..."]
    shape: Shape
    order: Shape
    groups: int

    @classmethod
    def of(cls, stacked: Shaped[Array, "groups ..."], order: Shape | None = None) -> Self:
        """From one array per group, whose axes are in `order`."""
        groups, *stored = stacked.shape
        order = tuple(range(len(stored))) if order is None else order
        data = stacked.reshape(groups * stored[0], *stored[1:]) if stored else stacked
        return cls(data, tuple(stored[axis] for axis in inverse(order)), order, groups)

    @property
    def ndim(self) -> int:
        """The rank that the graph sees."""
        return len(self.shape)

    def stacked(self, order: Shape | None = None) -> Shaped[Array, "groups ..."]:
        """One array per group, with its axes in `order`: by default the graph's."""
        order = tuple(range(self.ndim)) if order is None else order
        stacked = self.data.reshape(self.groups, *(self.shape[axis] for axis in self.order))
        return stacked.transpose(0, *(1 + self.order.index(axis) for axis in order))

    def stored_as(self, order: Shape) -> "Tensor":
        """The same value, with its data in `order`."""
        return self if order == self.order else Tensor.of(self.stacked(order), order)

    def holding(self, data: Shaped[Array, "rows ..."]) -> "Tensor":
        """Other data in the same layout. All stored axes but the first may have new sizes."""
        stored = (self.shape[self.order[0]], *data.shape[1:]) if self.order else ()
        shape = tuple(stored[axis] for axis in inverse(self.order))
        return Tensor(data, shape, self.order, self.groups)

    def transposed(self, axes: Shape) -> "Tensor":
        """What ``transpose(axes)`` gives, at no cost."""
        shape = tuple(self.shape[axis] for axis in axes)
        return Tensor(self.data, shape, tuple(map(axes.index, self.order)), self.groups)


# NumPy arrays are known at trace time. JAX arrays are weights, or follow from weights alone.
Value = Tensor | jax.Array | np.ndarray


def channels_last(rank: int) -> Shape:
    """The order that stores ONNX's channel axis, the second, last."""
    return (0, *range(2, rank), 1)


def inverse(order: Shape) -> Shape:
    """The permutation that undoes `order`."""
    return tuple(map(order.index, range(len(order))))
