"""Flax Linen and NNX modules as classifiers in evaluation mode."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import errors, struct
from flax import linen as nn
from jax.extend.core import jaxprs_in_params

from jaxtilt.classifiers.modes import flag_value, in_mode, mode_attributes, mode_options
from jaxtilt.core.images import Array, as_float

_UNKNOWN_FLAG = (
    "If it has a mode flag under an unusual name, pass that: as_classifier(model, ..., flag=value)."
)
_RANDOM = (
    f"the model draws random numbers in evaluation mode. {_UNKNOWN_FLAG} If it is meant to be "
    "random, give randomized() a function of a key and the images."
)


@struct.dataclass
class _Linen:
    variables: Any
    module: nn.Module = struct.field(pytree_node=False)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)

    @property
    def weights(self) -> Any:
        return self.variables

    def holding(self, weights: Any) -> "_Linen":
        return _Linen(weights, self.module, self.options)

    def __call__(self, images: Array) -> Any:
        try:
            with in_mode(self.module, train=False) as (module, _):
                return module.apply(self.variables, as_float(images), **dict(self.options))
        except errors.InvalidRngError as error:
            raise ValueError(_RANDOM) from error
        except errors.ModifyScopeVariableError as error:
            raise ValueError(
                "the model changes its variables in evaluation mode, as a BatchNorm does that is "
                f"left in training mode. {_UNKNOWN_FLAG} Flax says: {error}"
            ) from error


@struct.dataclass
class _Nnx:
    state: Any
    graph: Any = struct.field(pytree_node=False)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)

    @property
    def weights(self) -> Any:
        return self.module()

    def holding(self, weights: Any) -> "_Nnx":
        return _Nnx(sys.modules["flax.nnx"].state(weights), self.graph, self.options)

    def module(self) -> Any:
        return sys.modules["flax.nnx"].merge(self.graph, self.state, copy=True)

    def __call__(self, images: Array) -> Any:
        return self.call(self.module(), as_float(images))

    def call(self, module: Any, images: jax.Array) -> Any:
        """The output of `module`, a copy made by `self.module()`, which is used up."""
        nnx, options = sys.modules["flax.nnx"], dict(self.options)
        if any(flag_value(name, True) is value is not None for name, value in self.options):
            return module(images, **options)
        # NNX holds its own keys, so a random model would quietly repeat one draw for ever.
        if nnx.filter_state(self.state, nnx.RngKey):
            trace = jax.make_jaxpr(lambda x: _settled(self.module())(x, **options))
            if _draws(trace(images)):
                raise ValueError(_RANDOM)
        return _settled(module)(images, **options)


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
    for _, part in nnx.iter_modules(model):
        for name, value in mode_attributes(part, vars(part), train=False).items():
            setattr(part, name, value)
    if variables is not None:
        nnx.update(model, variables)
    graph, state = nnx.split(model)
    return _Nnx(state, graph, _evaluation_options(model, options))


def is_module(model: Any) -> bool:
    """Whether `model` is a Linen or an NNX module."""
    return isinstance(model, nn.Module) or is_nnx(model)


def is_nnx(model: Any) -> bool:
    """Whether `model` is an NNX module, without importing NNX."""
    return isinstance(model, getattr(sys.modules.get("flax.nnx"), "Module", ()))


def _evaluation_options(model: Any, options: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((mode_options(model) | options).items())


def _settled(model: Any) -> Any:
    """The NNX module, changed so that no keyword can put its standard layers in training mode."""
    nnx = sys.modules["flax.nnx"]
    for _, part in nnx.iter_modules(model):
        if isinstance(part, nnx.Dropout):
            part.rate = 0.0
        elif type(part) is nnx.BatchNorm:
            part.__class__ = _running_norm()
    return model


@functools.cache
def _running_norm() -> type:
    batch_norm: Any = sys.modules["flax.nnx"].BatchNorm

    class RunningNorm(batch_norm):
        def __call__(self, x: jax.Array, use_running_average: Any = None, **options: Any) -> Any:
            return super().__call__(x, True, **options)

    return RunningNorm


def _draws(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name == "random_bits"
        or any(map(_draws, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
