"""Calling a Linen model in training mode, and refusing one that stays in evaluation mode."""

from collections.abc import Callable

import jax
from flax import linen as nn
from flax.linen.module import InterceptorContext

from jaxtilt.classifiers.modes import in_mode, unknown_switches
from jaxtilt.core.shapes import Images, ImagesLike, Key, PyTree


def require_linen(model: object) -> None:
    """Refuse an NNX module or a function."""
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"only a Flax Linen module can be trained, not {type(model).__name__}; "
            "import_model makes one of a PyTorch or Keras model"
        )


def apply_in_training(
    key: Key, model: nn.Module, variables: dict[str, PyTree], images: Images
) -> tuple[PyTree, dict[str, PyTree]]:
    """The model's output, and its collections other than ``params`` as the call leaves them."""
    # Flax draws from "params" for any stream that it is not given.
    rngs = {"dropout": key, "params": jax.random.fold_in(key, 1)}
    old = {name: tree for name, tree in variables.items() if name != "params"}
    with in_mode(model, train=True) as (module, flags):
        output, new = module.apply(variables, images, rngs=rngs, mutable=list(old), **flags)
    # What `sow` records would grow with every step.
    grown = [name for name in old if _size(new[name]) != _size(old[name])]
    return output, {name: old[name] if name in grown else new[name] for name in old}


def check_mode(model: nn.Module, variables: PyTree, images: ImagesLike, fresh: bool) -> None:
    """Refuse a model in which training reaches no BatchNorm, or no Dropout. It is only traced.

    A model with no switch that could be its mode flag may have them off on purpose, except that
    `fresh` running statistics are of no use.
    """
    active: dict[str, bool] = {}

    def watch(
        call: Callable[..., object],
        arguments: tuple[object, ...],
        keywords: dict[str, object],
        context: InterceptorContext,
    ) -> object:
        module = context.module
        for kind, flag in ((nn.BatchNorm, "use_running_average"), (nn.Dropout, "deterministic")):
            called = isinstance(module, kind) and context.method_name == "__call__"
            if called and getattr(module, "rate", None) != 0:
                given = (*arguments[1:2], keywords.get(flag), getattr(module, flag))
                is_off = any(value is True for value in given)
                active[kind.__name__] = active.get(kind.__name__, False) or not is_off
                # Its shape stays, and a BatchNorm may name an axis that only the caller's pmap has.
                if arguments:
                    return arguments[0]
        return call(*arguments, **keywords)

    switches = unknown_switches(model)
    if not switches and not (fresh and "batch_stats" in variables):
        return

    def trace(variables: PyTree, images: Images) -> None:
        apply_in_training(jax.random.key(0), model, variables, images)

    with nn.intercept_methods(watch):
        jax.eval_shape(trace, variables, images)
    for layer, is_active in active.items():
        if not is_active and (switches or layer == "BatchNorm"):
            unknown = f" ({', '.join(switches)}: not a known mode flag)" if switches else ""
            raise ValueError(
                f"{type(model).__name__} cannot be put in training mode: every {layer} in it stays "
                f"in evaluation mode{unknown}. Give its __call__ a keyword `train` that sets them."
            )


def _size(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree))
