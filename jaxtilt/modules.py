"""Flax Linen and NNX modules as classifiers, and the keywords that set their mode."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import linen as nn
from flax import struct

from jaxtilt.images import Array, as_float


@struct.dataclass
class _Linen:
    variables: Any
    module: nn.Module = struct.field(pytree_node=False)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)

    def __call__(self, images: Array) -> Any:
        return self.module.apply(self.variables, as_float(images), **dict(self.options))


@struct.dataclass
class _Nnx:
    state: Any
    graph: Any = struct.field(pytree_node=False)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)

    def module(self) -> Any:
        return sys.modules["flax.nnx"].merge(self.graph, self.state, copy=True)

    def __call__(self, images: Array) -> Any:
        return self.module()(as_float(images), **dict(self.options))


def evaluated(model: Any, variables: Any, options: dict[str, Any]) -> Callable[..., jax.Array]:
    """A module in evaluation mode, as a pytree whose leaves are its weights."""
    if isinstance(model, nn.Module):
        if not isinstance(variables, Mapping):
            raise TypeError("a Linen module needs its variables: as_classifier(model, variables)")
        variables = variables if "params" in variables else {"params": variables}
        return _Linen(variables, model, _evaluation_options(model, options))
    nnx = sys.modules["flax.nnx"]
    model = nnx.clone(model)
    model.eval()
    if variables is not None:
        nnx.update(model, variables)
    graph, state = nnx.split(model)
    return _Nnx(state, graph, _evaluation_options(model, options))


def is_module(model: Any) -> bool:
    """Whether `model` is a Linen or an NNX module."""
    return isinstance(model, nn.Module) or is_nnx(model)


def mode_options(model: Any, train: bool = False) -> dict[str, Any]:
    """The keywords that put a Flax module's call in training or in evaluation mode."""
    accepted = inspect.signature(model.__call__).parameters
    usual = {"train": train, "training": train, "deterministic": not train}
    return {name: value for name, value in usual.items() if name in accepted}


def is_nnx(model: Any) -> bool:
    """Whether `model` is an NNX module, without importing NNX."""
    return isinstance(model, getattr(sys.modules.get("flax.nnx"), "Module", ()))


def _evaluation_options(model: Any, options: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((mode_options(model) | options).items())
