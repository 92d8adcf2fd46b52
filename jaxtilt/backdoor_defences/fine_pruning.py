"""Fine-pruning: cut the channels that clean images hardly use, then fine-tune (Liu et al. 2018)."""

import bisect
from collections.abc import Callable
from typing import Any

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
from jaxtilt.core.images import as_float, checked
from jaxtilt.core.shapes import BatchLogits, Images, ImagesLike, Key, LabelsLike, PyTree
from jaxtilt.training.mode import check_mode


def fine_prune(
    key: Key,
    model: nn.Module,
    variables: dict[str, PyTree],
    layer: str | None,
    images: ImagesLike,
    labels: LabelsLike,
    recipe: training.Recipe,
    drop: float | None = 0.04,
) -> dict[str, PyTree]:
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

    Reference: Liu, Dolan-Gavitt and Garg, "Fine-Pruning: Defending Against Backdooring Attacks on
    Deep Neural Networks" (2018).
    """
    images = checked(images)
    name, channels = _reader(model, variables, layer, images[:1])
    check_mode(model, variables, as_float(images[:1]), fresh=False)
    activity = np.abs(layer_inputs(model, variables, name, images)).mean(0)
    # For each input of the dense layer, its channel's place in the order of pruning.
    rank = np.bincount(channels, activity).argsort().argsort()[channels]

    def pruned(weights: PyTree, count: int) -> PyTree:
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


def _reader(model: nn.Module, variables: PyTree, layer: str | None, image: ImagesLike) -> Reader:
    """The dense layer whose inputs `layer` stands for, and which of them are pruned together."""
    classifier = as_classifier(model, variables)
    called = called_layers(classifier, image)
    convolutions = [name for name, module in called.items() if isinstance(module, nn.Conv)]
    if layer is None and not called:
        raise ValueError("the model has no dense layer or convolution to prune")
    if layer is not None:
        name = named_layer(variables, layer).name
    else:
        name = convolutions[-1] if convolutions else list(called)[-1]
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
    def __call__(self, images: Images) -> BatchLogits:
        kept = self.variable("pruning", "kept", jnp.ones, ()).value

        def intercept(
            call: Callable[..., Any],
            arguments: tuple[Any, ...],
            keywords: dict[str, Any],
            context: Any,
        ) -> Any:
            here = "/".join(context.module.path) == f"inner/{self.layer}"
            if here and context.method_name == "__call__":
                inputs = arguments[0] if arguments else keywords["inputs"]
                return call(inputs * jnp.broadcast_to(kept, inputs.shape).astype(inputs.dtype))
            return call(*arguments, **keywords)

        with nn.intercept_methods(intercept):
            return self.inner(images)
