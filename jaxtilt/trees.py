"""Finding and replacing layers in a parameter tree: dicts, FrozenDicts and NNX alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax

Tree = TypeVar("Tree")


class Layer(NamedTuple):
    """A layer's full name, such as ``"encoder/Dense_0"``, and its weights."""

    name: str
    kernel: jax.Array
    bias: jax.Array | None


def layers(params: Any) -> dict[str, Layer]:
    """Every layer that has a ``kernel``, by full name."""
    leaves = {_address(path): leaf for path, leaf in jax.tree.leaves_with_path(params)}
    return {
        name: Layer(name, leaf, leaves.get((name, "bias")))
        for (name, role), leaf in leaves.items()
        if role == "kernel"
    }


def dense_layer(params: Any, name: str) -> Layer:
    """The dense layer with this name, or whose path ends with it. ``/`` and ``.`` both separate."""
    if not isinstance(name, str):
        raise TypeError(f"a layer's name must be a string, not {name!r}")
    known = layers(params)
    wanted = name.replace(".", "/").removeprefix("params/")
    paths = {full: full.replace(".", "/") for full in known}
    matches = [full for full, path in paths.items() if path == wanted]
    matches = matches or [full for full, path in paths.items() if path.endswith(f"/{wanted}")]
    dense = ", ".join(full for full, layer in known.items() if layer.kernel.ndim == 2) or "none"
    if not matches:
        raise ValueError(f"there is no layer {name!r}; the dense layers are: {dense}")
    if len(matches) > 1:
        raise ValueError(f"the layer name {name!r} is ambiguous; it matches: {', '.join(matches)}")
    layer = known[matches[0]]
    if layer.kernel.ndim != 2:
        raise ValueError(
            f"{name!r} is not a dense layer (its kernel has shape {layer.kernel.shape}); "
            f"the dense layers are: {dense}"
        )
    return layer


def with_layers(params: Tree, *changed: Layer) -> Tree:
    """A tree of the same type, with these layers' weights replaced and their dtypes kept."""
    new: Mapping[tuple[str, str], Any] = {
        (layer.name, role): getattr(layer, role) for layer in changed for role in ("kernel", "bias")
    }

    def choose(path: Any, leaf: Any) -> Any:
        return new[_address(path)].astype(leaf.dtype) if _address(path) in new else leaf

    return jax.tree.map_with_path(choose, params)


def _address(path: Any) -> tuple[str, str]:
    """A leaf's layer and role. Linen's collection name and NNX's ``value`` box are dropped."""
    text = jax.tree_util.keystr(path, simple=True, separator="/")
    layer, _, role = text.removeprefix("params/").removesuffix("/value").rpartition("/")
    return layer, role
