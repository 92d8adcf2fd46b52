"""Changing a model's kernels where clean images feel it least.

A layer's inputs from clean images vary along few directions, and a trigger takes them far along
others. So a gradient G is followed as ``(C + λI)⁻¹ G``, where C is the second moment of the clean
inputs. Steps are measured by their effect on the layer's outputs, as a share of those outputs,
so the scale of the weights does not matter, nor whether a BatchNorm was folded into them.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from jaxtilt.classifiers import programs
from jaxtilt.classifiers.layers import UnsupportedLayerError, with_layers
from jaxtilt.classifiers.model import Model
from jaxtilt.classifiers.snapshots import logits
from jaxtilt.classifiers.taps import tapped
from jaxtilt.core.shapes import BatchLogits, Images, Scalar
from jaxtilt.trojans.removal.examples import Examples

Matrix = Float[jax.Array, "inputs outputs"]
# What is added to each edited layer's kernel, by the layer's name.
Edits = Mapping[str, Matrix]

BATCH = 16
# In the first convolutions a recovered trigger has little in common with the true one: their
# effects have a cosine of 0 to 0.6 there, and over 0.9 in the last. So these stay as they are.
FROZEN_SHARE = 0.3
MOST_LAYERS = 10
# C is estimated from so many images, and so many of a convolution's patches in each.
MOMENT_IMAGES, PATCHES = 512, 8
# So many of its strongest directions are kept. The rest count as equally weak.
RANK = 512
# λ, as a share of C's mean eigenvalue.
DAMPING = 0.2
# This stands in for the minus infinity of a masked class, whose differences are not numbers.
LOWEST_LOGIT = -1e4


class Metric(NamedTuple):
    """How strongly clean images feel a change to one layer.

    Attributes:
        directions: the strongest eigenvectors of C.
        shrinkage: how much of a gradient along each is taken away.
        floor: λ, with the mean of the eigenvalues that were left out.
        output_size: the root mean square length of the layer's outputs, without its bias.
    """

    directions: Float[jax.Array, "inputs rank"]
    shrinkage: Float[jax.Array, " rank"]
    floor: Scalar
    output_size: Scalar

    def solve(self, gradient: Matrix) -> Matrix:
        """``(C + λI)⁻¹ gradient``."""
        along = self.shrinkage[:, None] * (self.directions.T @ gradient)
        return (gradient - self.directions @ along) / self.floor


def editable_layers(model: Model) -> list[str]:
    """Plain dense layers and convolutions. Of many, some at even distances, with the last."""
    image = jax.ShapeDtypeStruct((1, *model.image_shape), jnp.float32)
    frozen = model.layers[: int(FROZEN_SHARE * len(model.layers))]
    plain = []
    for name in model.layers:
        try:
            kernel = model.layer(name).kernel
        except UnsupportedLayerError:
            continue
        is_depthwise = kernel.ndim == 4 and kernel.shape[2] == 1 and name != model.layers[0]
        if not is_depthwise and (kernel.ndim == 2 or name not in frozen):
            plain.append(name)
    places = np.linspace(len(plain) - 1, 0, min(len(plain), MOST_LAYERS)).round().astype(int)
    names = [plain[place] for place in places[::-1] if _can_be_read(model, plain[place], image)]
    if not names:
        raise ValueError(
            "a backdoor is removed by changing dense layers and 2-D convolutions, and this model "
            "has none that can be read"
        )
    return names


def edited(model: Model, edits: Edits) -> Model:
    """The model with these edits added to its kernels."""
    layers = [model.layer(name) for name in edits]
    changed = [
        layer._replace(kernel=layer.kernel + edit.reshape(layer.kernel.shape))
        for layer, edit in zip(layers, edits.values(), strict=True)
    ]
    return dataclasses.replace(model, variables=with_layers(model.variables, *changed))


def no_edits(model: Model, layers: Sequence[str]) -> Edits:
    """Zeros for these layers."""
    return {name: jnp.zeros(model.layer(name).matrix.shape, jnp.float32) for name in layers}


def editable(model: Model, edits: Edits, factor: Scalar) -> programs.Program:
    """From such edits and `BATCH` images to the edited model's logits, times `factor`."""
    images = jax.ShapeDtypeStruct((BATCH, *model.image_shape), jnp.float32)
    return programs.program(Partial(_edited_logits, model.classifier, factor), edits, images)


def metrics(model: Model, layers: Sequence[str], examples: Examples) -> dict[str, Metric]:
    """Each layer's `Metric`, from one pass over some examples."""
    batch = jax.ShapeDtypeStruct((BATCH, *examples.shape), jnp.float32)
    places = jax.ShapeDtypeStruct((BATCH, PATCHES), jnp.int32)
    tap = Partial(partial(_sampled_inputs, tuple(layers)), model.classifier)
    program = programs.program(tap, batch, places, derivatives=False)
    parts = []
    for _ in range(MOMENT_IMAGES // BATCH):
        chosen = examples.random.integers(2**31, size=places.shape, dtype=np.int32)
        parts.append(jax.device_get(_read(program, examples.mixed(BATCH), chosen)))
    return {
        name: metric_of(
            np.concatenate([part[name] for part in parts]),
            np.asarray(model.layer(name).matrix, np.float32),
            examples.random,
        )
        for name in layers
    }


def metric_of(
    rows: Float[np.ndarray, "rows inputs"],
    matrix: Float[np.ndarray, "inputs outputs"],
    random: np.random.Generator,
) -> Metric:
    """The metric of a layer that multiplies these rows by `matrix`.

    C is never formed: its strongest directions come from a random sketch, so any width will do.
    """
    count, width = rows.shape
    rows, rank = rows / math.sqrt(count), min(RANK, count, width)
    sketch = rows.T @ (rows @ random.standard_normal((width, rank), np.float32))
    span, _ = np.linalg.qr(sketch)
    inside = rows @ span
    values, vectors = np.linalg.eigh(inside.T @ inside)
    values, total = values.clip(0), np.square(rows).sum()
    left_out = max(total - values.sum(), 0) / max(width - rank, 1)
    # A layer that is dead on clean images gets any floor, and has an output size of zero.
    floor = DAMPING * total / width + left_out or 1.0
    parts = span @ vectors, values / (values + floor), floor, np.linalg.norm(rows @ matrix)
    return Metric(*(jnp.asarray(np.float32(part)) for part in parts))


def _can_be_read(model: Model, name: str, image: jax.ShapeDtypeStruct) -> bool:
    try:
        calls = jax.eval_shape(lambda images: tapped(model, name, images), image)
    except UnsupportedLayerError:
        return False
    return all(call.inputs.size % len(model.layer(name).matrix) == 0 for call in calls)


def _edited_logits(model: Model, factor: Scalar, edits: Edits, images: Images) -> BatchLogits:
    return jnp.maximum(factor * logits(edited(model, edits), images), LOWEST_LOGIT)


def _sampled_inputs(
    layers: Sequence[str], model: Model, images: Images, places: jax.Array
) -> dict[str, jax.Array]:
    """For each layer its input rows: all, or as many as there are `places`, which choose them."""
    samples = {}
    for name in layers:
        width = len(model.layer(name).matrix)
        rows = jnp.concatenate(
            [call.inputs.reshape(-1, width) for call in tapped(model, name, images)]
        )
        rows = rows if len(rows) <= places.size else rows[places.ravel() % len(rows)]
        samples[name] = rows.astype(jnp.float32)
    return samples


@programs.jit
def _read(program: programs.Program, images: Images, places: jax.Array) -> dict[str, jax.Array]:
    return program(images, places)
