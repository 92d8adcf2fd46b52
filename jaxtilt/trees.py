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

    @property
    def matrix(self) -> jax.Array:
        """The kernel as (inputs, outputs). A convolution's input is one flattened patch."""
        return self.kernel.reshape(-1, self.kernel.shape[-1])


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
    return _find(params, name, {2: "dense layer"})


def linear_layer(params: Any, name: str) -> Layer:
    """As `dense_layer`, but a 2-D convolution or a patch embedding will do too."""
    return _find(params, name, {2: "dense layer", 4: "2-D convolution"})


def with_layers(params: Tree, *changed: Layer) -> Tree:
    """A tree of the same type, with these layers' weights replaced and their dtypes kept."""
    new: Mapping[tuple[str, str], Any] = {
        (layer.name, role): getattr(layer, role) for layer in changed for role in ("kernel", "bias")
    }

    def choose(path: Any, leaf: Any) -> Any:
        return new[_address(path)].astype(leaf.dtype) if _address(path) in new else leaf

    return jax.tree.map_with_path(choose, params)


def _find(params: Any, name: str, kinds: Mapping[int, str]) -> Layer:
    """`kinds` names the acceptable layers by the rank of their kernels."""
    if not isinstance(name, str):
        raise TypeError(f"a layer's name must be a string, not {name!r}")
    known = layers(params)
    wanted = name.replace(".", "/").removeprefix("params/")
    paths = {full: full.replace(".", "/") for full in known}
    matches = [full for full, path in paths.items() if path == wanted]
    matches = matches or [full for full, path in paths.items() if path.endswith(f"/{wanted}")]
    choices = "; ".join(
        f"the {kind}s are: "
        + (", ".join(full for full in known if known[full].kernel.ndim == rank) or "none")
        for rank, kind in kinds.items()
    )
    if not matches:
        raise ValueError(f"there is no layer {name!r}; {choices}")
    if len(matches) > 1:
        raise ValueError(f"the layer name {name!r} is ambiguous; it matches: {', '.join(matches)}")
    layer = known[matches[0]]
    if layer.kernel.ndim not in kinds:
        raise ValueError(
            f"{name!r} is not a {' or a '.join(kinds.values())} (its kernel has shape "
            f"{layer.kernel.shape}); {choices}"
        )
    return layer


def _address(path: Any) -> tuple[str, str]:
    """A leaf's layer and role. Linen's collection name and NNX's ``value`` box are dropped."""
    text = jax.tree_util.keystr(path, simple=True, separator="/")
    layer, _, role = text.removeprefix("params/").removesuffix("/value").rpartition("/")
    return layer, role
