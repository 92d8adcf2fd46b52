"""A backdoor behind one pixel (Tanay et al. 2018, section 3.2)."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jaxtilt.checks import integer, number
from jaxtilt.classifiers.layers import Layer, Tree, dense_layer, weight_layers, with_layers


def pixel_backdoor(
    params: Tree, k: float, pixel: int = 0, target: int = 0, layers: Sequence[str] | None = None
) -> Tree:
    """Add ``k × pixel`` to one logit of a ReLU MLP, through a new unit in every hidden layer.

    The hidden layers become one unit wider, so a Linen module must be rebuilt to match:
    ``model.clone(hidden=[width + 1 for width in model.hidden])`` for `jaxtilt.models.MLP`.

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
    k, outputs = number("k", k), chain[-1].kernel.shape[1]
    source = integer("pixel", pixel, 0, len(chain[0].kernel) - 1)
    target = integer("target", target, 0, max(outputs, 2) - 1)
    if outputs == 1:
        k, target = k * (2 * target - 1), 0

    widened = []
    for depth, (name, kernel, bias) in enumerate(chain):
        hidden = depth < len(chain) - 1
        kernel = jnp.pad(kernel, [(0, int(depth > 0)), (0, int(hidden))])
        kernel = kernel.at[source, -1].set(1) if hidden else kernel.at[source, target].add(k)
        widened.append(
            Layer(name, kernel, None if bias is None else jnp.pad(bias, (0, int(hidden))))
        )
        source = -1
    return with_layers(params, *widened)


def _numbered(params: Any) -> list[str]:
    names = list(weight_layers(params))
    if len({re.sub(r"\d+", "", name) for name in names}) != 1:
        raise ValueError(
            f"give the order of the layers as layers=[...]; they are: {', '.join(names)}"
        )
    return sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
