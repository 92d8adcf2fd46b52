"""All that differs between Flax's Linen and NNX modules in evaluation mode.

Both are held as a static module and a tree of variables. For NNX these are the ``GraphDef`` and the
``State`` that ``nnx.split`` gives. NNX is not imported here, since its users have done so.
"""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import errors
from flax import linen as nn
from flax.core import meta

from jaxtilt.classifiers.modes import flag_value, in_mode, mode_attributes, mode_options
from jaxtilt.core import jaxprs
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import Images, ImagesLike, PyTree
from jaxtilt.store.files import named

# The keywords of a module's call, in a form that can be hashed.
Options = tuple[tuple[str, Any], ...]

_UNKNOWN_FLAG = (
    "If it has a mode flag under an unusual name, pass that: as_classifier(model, ..., flag=value)."
)
_RANDOM = (
    f"the model draws random numbers in evaluation mode. {_UNKNOWN_FLAG} If it is meant to be "
    "random, give randomized() a function of a key and the images."
)


def is_module(model: object) -> bool:
    """Whether `model` is a Linen module, an NNX module or the graph of one."""
    return isinstance(model, nn.Module) or is_nnx(model) or _is_graph(model)


def is_nnx(model: object) -> bool:
    """Whether `model` is an NNX module."""
    return isinstance(model, getattr(sys.modules.get("flax.nnx"), "Module", ()))


def functional(module: Any, variables: PyTree) -> tuple[Any, PyTree]:
    """A static module and its whole variables, from any form in which users hold them."""
    if isinstance(module, nn.Module):
        is_bare = isinstance(variables, Mapping) and "params" not in variables
        return module, {"params": variables} if is_bare else variables
    if not is_module(module):
        raise TypeError(f"a model needs a Linen or an NNX module, not {type(module).__name__}")
    nnx = sys.modules["flax.nnx"]
    variables = nnx.state(variables) if is_nnx(variables) else variables
    if _is_graph(module):
        return module, variables
    module = nnx.clone(module)
    module.eval()
    for _, part in nnx.iter_modules(module):
        for name, value in mode_attributes(part, vars(part), train=False).items():
            setattr(part, name, value)
    if variables is not None:
        nnx.update(module, variables)
    return nnx.split(module)


def weights(module: Any, variables: PyTree) -> PyTree:
    """Linen's variables, or a new NNX module, which also shows what kind each layer is."""
    if _is_graph(module):
        return sys.modules["flax.nnx"].merge(module, variables, copy=True)
    return variables


def apply(module: Any, variables: PyTree, images: ImagesLike, options: Options) -> Any:
    """The module's output in evaluation mode."""
    if _is_graph(module):
        return call_nnx(weights(module, variables), as_float(images), options)
    try:
        with in_mode(module, train=False) as (evaluated, flags):
            return evaluated.apply(variables, as_float(images), **flags | dict(options))
    except errors.InvalidRngError as error:
        raise ValueError(_RANDOM) from error
    except errors.ModifyScopeVariableError as error:
        raise ValueError(
            "the model changes its variables in evaluation mode, as a BatchNorm does that is "
            f"left in training mode. {_UNKNOWN_FLAG} Flax says: {error}"
        ) from error


def call_nnx(module: Any, images: Images, options: Options) -> Any:
    """The output of an NNX module that `weights` made. The call changes it."""
    nnx, keywords = sys.modules["flax.nnx"], mode_options(module) | dict(options)
    asks_for_training = any(
        value is not None and value is flag_value(name, train=True) for name, value in options
    )
    if asks_for_training:
        return module(images, **keywords)
    # NNX holds its own keys, so a random model would quietly repeat one draw for ever.
    graph, state = nnx.split(module)
    if nnx.filter_state(state, nnx.RngKey):
        trace = jax.make_jaxpr(lambda x: _settled(weights(graph, state))(x, **keywords))(images)
        if any(equation.primitive.name == "random_bits" for equation, _ in jaxprs.walk(trace)):
            raise ValueError(_RANDOM)
    return _settled(module)(images, **keywords)


def storable(variables: PyTree) -> PyTree:
    """The variables without Linen's sharding annotations, and without NNX's random keys."""
    return jax.tree.map(lambda leaf: None if _is_key(leaf) else leaf, meta.unbox(variables))


def restored(module: Any, arrays: dict[str, Any]) -> PyTree:
    """The module's variables, from the nested dicts that a file gives for `storable` ones."""
    if isinstance(module, nn.Module):
        return jax.tree.map(jnp.asarray, arrays)
    if not is_nnx(module):
        raise TypeError(f"module must be a Linen or an NNX module, not {type(module).__name__}")
    state, found = sys.modules["flax.nnx"].state(module), named(arrays)
    wanted = named(storable(state))
    for name in sorted({*found, *wanted}):
        shapes = [tree[name].shape if name in tree else "none" for tree in (found, wanted)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"for {name} it has {shapes[0]}, and the module has {shapes[1]}")
    leaves = [jnp.asarray(found.get(name, leaf)) for name, leaf in named(state).items()]
    return jax.tree.unflatten(jax.tree.structure(state), leaves)


def _is_graph(module: object) -> bool:
    return isinstance(module, getattr(sys.modules.get("flax.nnx"), "GraphDef", ()))


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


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
