"""Fine-pruning: cut the features that clean images hardly use, then fine-tune (Liu et al. 2018)."""

import bisect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from jaxtilt import training
from jaxtilt.activations import layer_inputs
from jaxtilt.checks import number
from jaxtilt.classifier import as_classifier
from jaxtilt.images import Array
from jaxtilt.modes import mode_options
from jaxtilt.prediction import accuracy
from jaxtilt.trees import dense_layer, with_layers


def fine_prune(
    key: jax.Array,
    model: nn.Module,
    variables: dict[str, Any],
    layer: str,
    images: Array,
    labels: Array,
    recipe: training.Recipe,
    drop: float | None = 0.04,
) -> dict[str, Any]:
    """Prune a dense layer's inputs, from the least active, and fine-tune with them held at zero.

    Args:
        key: a JAX random key.
        model, variables: a Linen module and all of its variables, which are not modified.
        layer: usually the output layer. After a global pool, its inputs are the channels of the
            last convolution.
        images, labels: clean examples.
        recipe: how to fine-tune.
        drop: the accuracy on `images` that pruning may cost. None prunes nothing.

    Returns:
        Variables for the same model, with zeros in the pruned rows of the layer's kernel.
    """
    name = dense_layer(variables, layer).name
    rank = np.abs(layer_inputs(model, variables, name, images)).mean(0).argsort().argsort()

    def pruned(weights: Any, count: int) -> Any:
        found = dense_layer(weights, name)
        return with_layers(weights, found._replace(kernel=found.kernel * (rank >= count)[:, None]))

    def error(count: int) -> float:
        return 1 - accuracy(as_classifier(model, pruned(variables, count)), images, labels)

    count = 0
    if drop is not None:
        allowed = error(0) + number("drop", drop, 0, 1)
        count = bisect.bisect_right(range(1, len(rank)), allowed, key=error)

    masked = _Masked(model, name)
    nested = {collection: {"inner": tree} for collection, tree in variables.items()}
    nested["pruning"] = {"kept": jnp.asarray(rank >= count, jnp.float32)}
    state = training.start(key, masked, images, recipe, nested)
    tuned = training.train(key, masked, images, labels, recipe, state=state)
    return pruned({collection: tuned[collection]["inner"] for collection in variables}, count)


class _Masked(nn.Module):
    """A model with one layer's inputs multiplied by a mask."""

    inner: nn.Module
    layer: str

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        kept = self.variable("pruning", "kept", jnp.ones, ()).value

        def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
            here = "/".join(context.module.path) == f"inner/{self.layer}"
            if here and context.method_name == "__call__":
                inputs = arguments[0] if arguments else keywords["inputs"]
                return call(inputs * jnp.broadcast_to(kept, inputs.shape).astype(inputs.dtype))
            return call(*arguments, **keywords)

        with nn.intercept_methods(intercept):
            return self.inner(images, **mode_options(self.inner, train))
