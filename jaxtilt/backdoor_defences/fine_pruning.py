"""Fine-pruning: cut the channels that clean images hardly use, then fine-tune (Liu et al. 2018)."""

import bisect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from jaxtilt import training
from jaxtilt.backdoor_defences.channels import Reader, called_layers, channel_reader
from jaxtilt.checks import number
from jaxtilt.classifiers.activations import layer_inputs
from jaxtilt.classifiers.adapters import as_classifier
from jaxtilt.classifiers.layers import dense_layer, named_layer, with_layers
from jaxtilt.classifiers.prediction import accuracy
from jaxtilt.core.images import Array, as_float, checked
from jaxtilt.training.mode import check_mode


def fine_prune(
    key: jax.Array,
    model: nn.Module,
    variables: dict[str, Any],
    layer: str | None,
    images: Array,
    labels: Array,
    recipe: training.Recipe,
    drop: float | None = 0.04,
) -> dict[str, Any]:
    """Prune channels, from the least active, and fine-tune with them held at zero.

    Args:
        key: a JAX random key.
        model, variables: a Linen module and all of its variables, which are not modified.
        layer: None for the paper's choice: the last convolution or, in a model without one, the
            output layer's inputs. A convolution's name prunes its channels, and so does that of
            the dense layer that reads them. Any other dense layer has its inputs pruned singly.
        images, labels: clean examples.
        recipe: how to fine-tune.
        drop: the accuracy on `images` that pruning may cost. None prunes nothing.

    Returns:
        Variables for the same model, with zeros in the dense kernel's rows for what was pruned.
    """
    images = checked(images)
    name, channels = _reader(model, variables, layer, images[:1])
    check_mode(model, variables, as_float(images[:1]), fresh=False)
    activity = np.abs(layer_inputs(model, variables, name, images)).mean(0)
    rank = np.bincount(channels, activity).argsort().argsort()[channels]

    def pruned(weights: Any, count: int) -> Any:
        found = dense_layer(weights, name)
        return with_layers(weights, found._replace(kernel=found.kernel * (rank >= count)[:, None]))

    def error(count: int) -> float:
        return 1 - accuracy(as_classifier(model, pruned(variables, count)), images, labels)

    count = 0
    if drop is not None:
        allowed = error(0) + number("drop", drop, 0, 1)
        count = bisect.bisect_right(range(1, rank.max() + 1), allowed, key=error)

    masked = _Masked(model, name)
    nested = {collection: {"inner": tree} for collection, tree in variables.items()}
    nested["pruning"] = {"kept": jnp.asarray(rank >= count, jnp.float32)}
    state = training.start(key, masked, images, recipe, nested)
    tuned = training.train(key, masked, images, labels, recipe, state=state)
    return pruned({collection: tuned[collection]["inner"] for collection in variables}, count)


def _reader(model: nn.Module, variables: Any, layer: str | None, image: Array) -> Reader:
    """The dense layer whose inputs `layer` stands for, and which of them are pruned together."""
    classifier = as_classifier(model, variables)
    called = called_layers(classifier, image)
    convolutions = [name for name, module in called.items() if isinstance(module, nn.Conv)]
    if layer is None and not called:
        raise ValueError("the model has no dense layer or convolution to prune")
    name = (
        (convolutions or list(called))[-1] if layer is None else named_layer(variables, layer).name
    )
    if name in convolutions:
        if reader := channel_reader(classifier, image, name):
            return reader
        raise ValueError(
            f"the channels of {name!r} cannot be pruned, as they do not go straight to one dense "
            "layer; name the last convolution, or a dense layer to prune its inputs"
        )
    reader = channel_reader(classifier, image, convolutions[-1]) if convolutions else None
    if reader and reader.name == name:
        return reader
    return Reader(name, np.arange(len(dense_layer(variables, name).kernel)))


class _Masked(nn.Module):
    """A model with one layer's inputs multiplied by a mask."""

    inner: nn.Module
    layer: str

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        kept = self.variable("pruning", "kept", jnp.ones, ()).value

        def intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
            here = "/".join(context.module.path) == f"inner/{self.layer}"
            if here and context.method_name == "__call__":
                inputs = arguments[0] if arguments else keywords["inputs"]
                return call(inputs * jnp.broadcast_to(kept, inputs.shape).astype(inputs.dtype))
            return call(*arguments, **keywords)

        with nn.intercept_methods(intercept):
            return self.inner(images)
