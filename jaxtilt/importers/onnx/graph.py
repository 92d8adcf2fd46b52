"""A computation graph as plain data, and walks over it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]

# These read only the shape of their input, so their result is known before any image is.
MEASURES = ("Shape", "Size")


@dataclass(frozen=True)
class Node:
    """One operation. An optional input that is left out has the name ``""``."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""

    @property
    def output(self) -> str:
        """The first output, which also identifies the node."""
        return self.outputs[0]


class Branch(NamedTuple):
    """One side of an ``If``."""

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in running order. Graphs with the same content are equal, and hash alike."""

    nodes: tuple[Node, ...]
    constants: Mapping[str, np.ndarray]
    input: str
    output: str
    opset: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Graph({len(self.nodes)} nodes, {self.digest[:16]})"

    @cached_property
    def digest(self) -> str:
        """A hash of the nodes and the constants."""
        digest = hashlib.sha256(repr((self.nodes, self.input, self.output, self.opset)).encode())
        for name, value in sorted(self.constants.items()):
            digest.update(repr((name, value.shape, value.dtype)).encode() + value.tobytes())
        return digest.hexdigest()

    @cached_property
    def producers(self) -> dict[str, Node]:
        """The node that makes each value."""
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        """The nodes that read each value's content."""
        found = defaultdict(list)
        for node in self.nodes:
            for name in () if node.op in MEASURES else node.inputs:
                found[name].append(node)
        return dict(found)

    def only_consumer(self, name: str) -> Node | None:
        """The node that reads a value, if nothing else does."""
        nodes = self.consumers.get(name, [])
        return nodes[0] if len(nodes) == 1 and name != self.output else None

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These values, and all whose content they depend on."""
        found = set(names)
        for node in reversed(self.nodes):
            if node.op not in MEASURES and not found.isdisjoint(node.outputs):
                found.update(node.inputs)
        return found

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These values, and all that depend on their content."""
        found = set(names)
        for node in self.nodes:
            if node.op not in MEASURES and not found.isdisjoint(node.inputs):
                found.update(filter(None, node.outputs))
        return found

    def rewired(self, changes: Mapping[str, Sequence[Node]], output: str = "") -> "Graph":
        """With nodes replaced, by their first output, and without what the output does not need."""
        nodes = [new for node in self.nodes for new in changes.get(node.output, [node])]
        output = output or self.output
        needed, kept = {output}, []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(filter(None, node.inputs))
                kept.append(node)
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return Graph(tuple(reversed(kept)), constants, self.input, output, self.opset)
