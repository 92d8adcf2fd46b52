"""Following the channels of a Linen model's last convolution to the dense layer that reads them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Int

from jaxtilt.classifiers.adapters import Classifier
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import ImagesLike


class Reader(NamedTuple):
    """A dense layer's full name, and the channel that each of its inputs comes from."""

    name: str
    channels: Int[np.ndarray, " inputs"]


def called_layers(classifier: Classifier, image: ImagesLike) -> dict[str, nn.Conv | nn.Dense]:
    """The dense layers and convolutions by full name, in the order of their first calls."""
    found = {}

    def watch(
        call: Callable[..., Any],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        context: Any,
    ) -> Any:
        if isinstance(context.module, nn.Conv | nn.Dense):
            found["/".join(context.module.path)] = context.module
        return call(*arguments, **keywords)

    with nn.intercept_methods(watch):
        jax.eval_shape(lambda x: classifier(x), image)
    return found


def channel_reader(classifier: Classifier, image: ImagesLike, convolution: str) -> Reader | None:
    """The next dense layer, if it gets this convolution's channels unmixed, pooled or flattened.

    A NaN put into the first channel shows where that goes.
    """
    called = called_layers(classifier, image)
    later = list(called)[list(called).index(convolution) + 1 :]
    if not later or not isinstance(called[later[0]], nn.Dense):
        return None

    @jax.jit
    def follow(classifier: Classifier, image: ImagesLike) -> tuple[jax.Array, jax.Array]:
        reached = []

        def mark(
            call: Callable[..., Any],
            arguments: tuple[Any, ...],
            keywords: dict[str, Any],
            context: Any,
        ) -> Any:
            name = "/".join(context.module.path) if context.method_name == "__call__" else None
            if name == later[0]:
                inputs = arguments[0] if arguments else keywords["inputs"]
                reached.append(jnp.isnan(inputs).reshape(-1, inputs.shape[-1]).any(0))
                return call(jnp.nan_to_num(inputs))
            outputs = call(*arguments, **keywords)
            return outputs.at[..., 0].set(jnp.nan) if name == convolution else outputs

        with nn.intercept_methods(mark):
            bypassed = jnp.isnan(classifier(as_float(image))).any()
        return reached[0], bypassed

    reached, bypassed = jax.device_get(follow(classifier, image))
    count, places = called[convolution].features, np.arange(len(reached))
    channels_last = places % count
    channels_first = places * count // len(places)
    for channels in (channels_last, channels_first):
        if not bypassed and np.array_equal(reached, channels == 0):
            return Reader(later[0], channels)
    return None
