"""How each Flax variable follows from a tensor of the file, in steps that can be undone."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxtilt.importers.onnx.graph import Graph, Node, Shape
from jaxtilt.importers.onnx.outputs import RESHAPING
from jaxtilt.importers.onnx.tensors import inverse
from jaxtilt.importers.onnx.tracing import Trace

Path = tuple[str, ...]


class Transposed(NamedTuple):
    """A step that permutes the axes."""

    axes: Shape

    def do(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.axes)

    def undo(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(inverse(self.axes))


class Reshaped(NamedTuple):
    """A step that changes the shape."""

    before: Shape
    after: Shape

    def do(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.after)

    def undo(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.before)


class Scaled(NamedTuple):
    """A step that multiplies."""

    factor: float | np.ndarray

    def do(self, x: np.ndarray) -> np.ndarray:
        return x * self.factor

    def undo(self, x: np.ndarray) -> np.ndarray:
        return x / self.factor


class Reordered(NamedTuple):
    """A step that permutes the rows."""

    rows: np.ndarray

    def do(self, x: np.ndarray) -> np.ndarray:
        return x[self.rows]

    def undo(self, x: np.ndarray) -> np.ndarray:
        return x[np.argsort(self.rows)]


Step = Transposed | Reshaped | Scaled | Reordered


def done(steps: Iterable[Step], x: np.ndarray) -> np.ndarray:
    """`x` after the steps."""
    for step in steps:
        x = step.do(x)
    return x


def undone(steps: Iterable[Step], x: np.ndarray) -> np.ndarray:
    """What the steps turn into `x`."""
    for step in reversed(list(steps)):
        x = step.undo(x)
    return x


class Weight(NamedTuple):
    """A tensor of the file, as one node reads it.

    Attributes:
        tensor: the name under which it is stored.
        name: its own name. Exporters store equal weights once, and name the others by ``Identity``.
        reader: the node, by its first output, and the place among its inputs.
        shape: the shape that the node sees.
        in_file: what the file's nodes do to it on the way.
        to_flax: what then gives it Flax's layout.
        shift: for a bias that absorbs the images' normalisation, a vector. Its product with the
            layer's kernel is added last.
    """

    tensor: str
    name: str
    reader: tuple[str, int]
    shape: Shape
    in_file: tuple[Step, ...] = ()
    to_flax: tuple[Step, ...] = ()
    shift: np.ndarray | None = None

    def then(self, *steps: Step) -> "Weight":
        """With more steps towards Flax's layout."""
        return self._replace(to_flax=(*self.to_flax, *steps))

    def as_vector(self) -> "Weight":
        """With one axis in Flax."""
        return self.then(Reshaped(self.shape, (-1,)))


# For each variable, every place where the file reads it.
Bindings = dict[Path, list[Weight]]


def weight_at(graph: Graph, trace: Trace, node: Node, slot: int) -> Weight | None:
    """A node's input, if it is a stored tensor of floats that is at most rearranged."""
    operand = node.inputs[slot] if slot < len(node.inputs) else ""
    value, name, steps = operand, "", list[Step]()
    while value in trace.known and trace.known[value].dtype == np.float32:
        if value in graph.constants:
            reader, shape = (node.output, slot), trace.known[operand].shape
            return Weight(value, name or value, reader, shape, tuple(reversed(steps)))
        maker = graph.producers[value]
        if maker.op not in (*RESHAPING, "Transpose"):
            break
        before, after = trace.known[maker.inputs[0]].shape, trace.known[value].shape
        if maker.op == "Transpose":
            steps.append(Transposed(maker.attributes.get("perm", tuple(range(len(after)))[::-1])))
        elif before != after:
            steps.append(Reshaped(before, after))
        name, value = value if maker.op == "Identity" else "", maker.inputs[0]
    return None


def flax_values(bindings: Bindings, tensors: Mapping[str, np.ndarray]) -> dict[Path, np.ndarray]:
    """Every variable, from the file's tensors."""
    values: dict[Path, np.ndarray] = {}
    for path, (weight, *_) in bindings.items():
        value = done((*weight.in_file, *weight.to_flax), tensors[weight.tensor])
        if weight.shift is not None:
            value = value + weight.shift @ values[kernel_beside(path)]
        values[path] = value.astype(np.float32, copy=False)
    return values


def kernel_beside(path: Path) -> Path:
    """The path of the kernel in the same layer."""
    return (*path[:-1], "kernel")
