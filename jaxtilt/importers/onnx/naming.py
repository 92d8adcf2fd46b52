"""Names for layers and parameters that follow those of the source."""

import itertools
import re
from collections.abc import Container, Iterable

from jaxtilt.importers.onnx.graph import Node

# What PyTorch, Keras and MXNet put after a layer's name to name one of its weights.
_ROLE = re.compile(r"[./_](weights?|kernel|bias|gamma|beta|scale|running_mean|[wb])(:\d+)?$", re.I)
_SEPARATORS = re.compile(r"[/.:]+")
# Elsewhere, a leaf with one of these names is taken to be part of a layer.
RESERVED = ("kernel", "bias", "value", "params")


def layer_name(kind: str, node: Node, weights: Iterable[str], taken: Container[str]) -> str:
    """``layer1.0.conv1`` for ``layer1.0.conv1.weight``; or from the node; or ``Conv_0``."""
    stems = [_ROLE.sub("", name) for name in weights if _ROLE.search(name)]
    if stem := next(filter(None, stems), _scope(node)):
        return unique(stem, taken)
    return _numbered(kind, taken, 0)


def unique(name: str, taken: Container[str]) -> str:
    """`name` with dots for separators, and with a number if it is taken."""
    name = _SEPARATORS.sub(".", name).strip(".")
    return (
        name if name and name not in taken and name not in RESERVED else _numbered(name, taken, 1)
    )


def _numbered(stem: str, taken: Container[str], first: int) -> str:
    return next(name for n in itertools.count(first) if (name := f"{stem}_{n}") not in taken)


def _scope(node: Node) -> str:
    """``features.0`` for a node that PyTorch calls ``/features/features.0/Conv``."""
    *scopes, last = node.name.strip("/").split("/")
    repeated = re.fullmatch(rf"{node.op}_\d+", last)
    parts = [*scopes, last] if repeated or not scopes else scopes
    following = [*parts[1:], ""]
    return ".".join(a for a, b in zip(parts, following, strict=True) if not b.startswith(f"{a}."))
