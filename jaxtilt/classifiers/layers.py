"""Finding and replacing layers in a parameter tree: dicts, FrozenDicts and NNX alike."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
from jax.tree_util import KeyPath
from jaxtyping import Float

from jaxtilt.classifiers.modules import is_nnx
from jaxtilt.core.shapes import PyTree
from jaxtilt.importers.onnx.module import INPUT_OFFSETS

Tree = TypeVar("Tree")

# Kinds of layer, by the rank of their kernels.
DENSE = {2: "dense layer"}
LINEAR = DENSE | {4: "2-D convolution"}


class Layer(NamedTuple):
    """A layer's full name, such as ``"encoder/Dense_0"``, and its weights.

    Attributes:
        offset: what the layer adds to its input before it multiplies. Only the first layer of an
            imported model has one, where it has no bias to absorb the images' mean.
    """

    name: str
    kernel: Float[jax.Array, "*inputs outputs"]
    bias: Float[jax.Array, " outputs"] | None
    offset: Float[jax.Array, " inputs"] | float = 0.0

    @property
    def matrix(self) -> Float[jax.Array, "inputs outputs"]:
        """The kernel as (inputs, outputs). A convolution's input is one flattened patch."""
        return self.kernel.reshape(-1, self.kernel.shape[-1])


class UnsupportedLayerError(ValueError):
    """A layer that only looks like a dense layer or a convolution, for this `cause`."""

    def __init__(self, name: str, cause: str, advice: str = "") -> None:
        super().__init__(name, cause, advice)
        self.cause = cause

    def __str__(self) -> str:
        name, cause, advice = self.args
        return f"{name!r} is not a plain dense layer or 2-D convolution: {cause}{advice}"


def addresses(params: PyTree) -> list[tuple[str, str]]:
    """The layer and the role, such as ``kernel``, of each leaf, in the tree's order."""
    return [_address(path) for path, _ in jax.tree.leaves_with_path(params)]


def weight_layers(params: PyTree) -> dict[str, Layer]:
    """Every layer that has a ``kernel``, by full name."""
    leaves = _leaves(params)
    return {
        name: Layer(name, leaf, leaves.get((name, "bias")), leaves.get((INPUT_OFFSETS, name), 0.0))
        for (name, role), leaf in leaves.items()
        if role == "kernel" and name != INPUT_OFFSETS
    }


def dense_layer(params: PyTree, name: str) -> Layer:
    """The dense layer with this name, or whose path ends with it. ``/`` and ``.`` both separate."""
    return _find(params, name, DENSE)


def linear_layer(params: PyTree, name: str) -> Layer:
    """As `dense_layer`, but a 2-D convolution or a patch embedding will do too."""
    return _find(params, name, LINEAR)


def named_layer(params: PyTree, name: str, kinds: Mapping[int, str] = LINEAR) -> Layer:
    """As `dense_layer`, whatever its kernel is for. `kinds` are listed if there is none."""
    if not isinstance(name, str):
        raise TypeError(f"a layer's name must be a string, not {name!r}")
    known = weight_layers(params)
    wanted = name.replace(".", "/").removeprefix("params/")
    paths = {full: full.replace(".", "/") for full in known}
    matches = [full for full, path in paths.items() if path == wanted]
    matches = matches or [full for full, path in paths.items() if path.endswith(f"/{wanted}")]
    if not matches:
        raise ValueError(f"there is no layer {name!r}; {_choices(params, kinds)}")
    if len(matches) > 1:
        raise ValueError(f"the layer name {name!r} is ambiguous; it matches: {', '.join(matches)}")
    return known[matches[0]]


def obstacle(params: PyTree, layer: Layer) -> str | None:
    """Why the layer is not ``rows @ layer.matrix + layer.bias``, as far as the tree shows it.

    Linen variables hold only names and shapes. `layer_inputs` also tries the layer itself.
    """
    if _is_normalised(params, layer.name):
        return "its kernel is normalised before use, by WeightNorm or SpectralNorm"
    module = _nnx_module(params, layer.name)
    kind = layer.name.rpartition("/")[2] if module is None else type(module).__name__
    if "ConvTranspose" in kind:
        return "it is a transposed convolution"
    if "ConvLocal" in kind:
        return "it is a local convolution, with other weights at each position"
    if getattr(module, "feature_group_count", 1) != 1:
        return "it is a grouped convolution"
    several_axes = layer.bias is not None and layer.bias.size != layer.kernel.shape[-1]
    if several_axes or layer.kernel.ndim not in LINEAR:
        return (
            f"its kernel of shape {layer.kernel.shape} is not one matrix from inputs to outputs, "
            "as in attention, a DenseGeneral, a local or 1-D convolution, or layers stacked by "
            "scan or vmap"
        )
    return None


def with_layers(params: Tree, *changed: Layer) -> Tree:
    """A tree of the same type, with these layers' weights replaced and their dtypes kept."""
    new = {
        (layer.name, role): getattr(layer, role) for layer in changed for role in ("kernel", "bias")
    }

    def choose(path: KeyPath, leaf: jax.Array) -> jax.Array:
        return new[_address(path)].astype(leaf.dtype) if _address(path) in new else leaf

    return jax.tree.map_with_path(choose, params)


def _find(params: PyTree, name: str, kinds: Mapping[int, str]) -> Layer:
    """`kinds` names the acceptable layers by the rank of their kernels."""
    layer = named_layer(params, name, kinds)
    if cause := obstacle(params, layer):
        raise UnsupportedLayerError(name, cause, f"; {_choices(params, kinds)}")
    if layer.kernel.ndim not in kinds:
        raise ValueError(
            f"{name!r} is not a {' or a '.join(kinds.values())} (its kernel has shape "
            f"{layer.kernel.shape}); {_choices(params, kinds)}"
        )
    return layer


def _choices(params: PyTree, kinds: Mapping[int, str]) -> str:
    plain = [layer for layer in weight_layers(params).values() if not obstacle(params, layer)]
    return "; ".join(
        f"the {kind}s are: "
        + (", ".join(layer.name for layer in plain if layer.kernel.ndim == rank) or "none")
        for rank, kind in kinds.items()
    )


def _is_normalised(params: PyTree, name: str) -> bool:
    """Flax's wrappers hold the layer as ``layer_instance``, or variables named after its kernel."""
    for owner, role in _leaves(params):
        if role in ("scale", "u") and owner.endswith("/kernel"):
            parts = owner.removeprefix("batch_stats/").split("/")[:-1]
            if any(parts[:i] + parts[i + 1 :] == name.split("/") for i in range(len(parts))):
                return True
    return "layer_instance" in name.split("/")


def _nnx_module(params: PyTree, name: str) -> Any:
    modules = sys.modules["flax.nnx"].iter_modules(params) if is_nnx(params) else ()
    return next((module for path, module in modules if "/".join(map(str, path)) == name), None)


def _leaves(params: PyTree) -> dict[tuple[str, str], jax.Array]:
    return {_address(path): leaf for path, leaf in jax.tree.leaves_with_path(params)}


def _address(path: KeyPath) -> tuple[str, str]:
    """A leaf's layer and role. Linen's collection name and NNX's ``value`` box are dropped."""
    text = jax.tree_util.keystr(path, simple=True, separator="/")
    layer, _, role = text.removeprefix("params/").removesuffix("/value").rpartition("/")
    return layer, role
