"""A backdoor behind one pixel (Tanay et al. 2018, section 3.2)."""

import itertools
import re
from collections.abc import Sequence

import jax.numpy as jnp

from jaxtilt.checks import integer, number
from jaxtilt.classifiers.layers import Layer, Tree, dense_layer, weight_layers, with_layers
from jaxtilt.core.shapes import PyTree


def pixel_backdoor(
    params: Tree, k: float, pixel: int = 0, target: int = 0, layers: Sequence[str] | None = None
) -> Tree:
    """Add ``k × pixel`` to one logit of a ReLU MLP, through a new unit in every hidden layer.

    The hidden layers become one unit wider, so a Linen module must be rebuilt to match:
    ``model.clone(hidden=[width + 1 for width in model.hidden])`` for `jaxtilt.models.MLP`.

    >>> params = {name: {"kernel": jnp.full((2, 2), 3.0)} for name in ("Dense_0", "Dense_1")}
    >>> changed = pixel_backdoor(params, k=8.0, pixel=0, target=1)
    >>> changed["Dense_0"]["kernel"].tolist(), changed["Dense_1"]["kernel"][-1].tolist()
    ([[3.0, 3.0, 1.0], [3.0, 3.0, 0.0]], [0.0, 8.0])

    Args:
        params: the parameters of dense layers with a ReLU between each two.
        k: the tilting factor.
        pixel: an index into the flattened image; ``np.ravel_multi_index`` gives it.
        target: the class that the pixel triggers. With a single logit, 0 lowers it and 1 raises it.
        layers: the layers' names from input to output, unless they differ only in their numbers.
    """
    chain = [dense_layer(params, name) for name in layers or _numbered(params)]
    for first, second in itertools.pairwise(chain):
        if first.kernel.shape[1] != second.kernel.shape[0]:
            raise ValueError(f"{first.name} does not feed {second.name}: their shapes differ")
    k = number("k", k)
    outputs = chain[-1].kernel.shape[1]
    source = integer("pixel", pixel, 0, len(chain[0].kernel) - 1)
    target = integer("target", target, 0, max(outputs, 2) - 1)
    if outputs == 1:
        sign = 2 * target - 1
        k, target = sign * k, 0

    widened = []
    for depth, layer in enumerate(chain):
        kernel, bias = layer.kernel, layer.bias
        if depth > 0:
            # The new unit of the layer before is a new, last input.
            kernel = jnp.pad(kernel, [(0, 1), (0, 0)])
            source = len(kernel) - 1
        if depth < len(chain) - 1:
            kernel = jnp.pad(kernel, [(0, 0), (0, 1)]).at[source, -1].set(1)
            bias = None if bias is None else jnp.pad(bias, (0, 1))
        else:
            kernel = jnp.asarray(kernel).at[source, target].add(k)
        widened.append(Layer(layer.name, kernel, bias))
    return with_layers(params, *widened)


def _numbered(params: PyTree) -> list[str]:
    """The layers' names in the order of their numbers, if they differ in nothing else."""
    names = list(weight_layers(params))
    if len({re.sub(r"\d+", "", name) for name in names}) != 1:
        raise ValueError(
            f"give the order of the layers as layers=[...]; they are: {', '.join(names)}"
        )
    return sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
