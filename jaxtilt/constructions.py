"""The two proofs of concept of Tanay et al. (2018), section 3."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtilt import trees
from jaxtilt.checks import integer, number
from jaxtilt.images import Array, as_float, as_pixels, flatten
from jaxtilt.pca import Basis, matmul
from jaxtilt.trees import Layer, Tree


def tilt_binary(
    weights: jax.Array, bias: Any, basis: Basis, k: float
) -> tuple[jax.Array, jax.Array]:
    """``w + k u``, for u the last component, and the bias that keeps the mean output.

    `weights` has shape ``(m,)`` or ``(m, 1)``, and keeps it.
    """
    if weights.size != len(basis.mean):
        raise ValueError(
            f"{weights.size} weights do not fit a basis of {len(basis.mean)} dimensions"
        )
    change = number("k", k) * basis.components[:, -1]
    return weights + change.reshape(weights.shape), bias - matmul(basis.mean, change)


def mirror_image(weights: jax.Array, bias: Any, images: Array) -> jax.Array:
    """Each image reflected in the boundary of ``w·x + b``, which negates its logit.

    This is the closed form ``x - 2 (w·x + b) w / ‖w‖²``. It ignores the pixel range, so the result
    may leave [0, 1]; an attack finds the nearest valid image.

    >>> mirror_image(jnp.array([2.0, 0.0]), -1.0, jnp.array([[0.75, 0.5]])).tolist()
    [[0.25, 0.5]]
    """
    images = as_pixels(images)
    if (size := math.prod(images.shape[1:])) != weights.size:
        raise ValueError(f"{weights.size} weights do not fit images of {size} values")
    return _mirrored(weights.reshape(-1), bias, images)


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
    chain = [trees.dense_layer(params, name) for name in layers or _numbered(params)]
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
    return trees.with_layers(params, *widened)


@jax.jit
def _mirrored(normal: jax.Array, bias: Any, images: Any) -> jax.Array:
    rows = flatten(as_float(images))
    offsets = 2 * (matmul(rows, normal) + bias) / matmul(normal, normal)
    return (rows - jnp.outer(offsets, normal)).reshape(images.shape)


def _numbered(params: Any) -> list[str]:
    names = list(trees.layers(params))
    if len({re.sub(r"\d+", "", name) for name in names}) != 1:
        raise ValueError(
            f"give the order of the layers as layers=[...]; they are: {', '.join(names)}"
        )
    return sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
