"""Tilting a layer along the flat directions of its input (Tanay et al. 2018, section 4.1)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxtilt.checks import number, one_of, static_integer
from jaxtilt.classifiers.layers import Layer, Tree, linear_layer, with_layers
from jaxtilt.norms import normalize
from jaxtilt.pca.basis import Basis, matmul
from jaxtilt.pca.dense import descending_eigh

CONTROLS = ("low", "random", "high")


def tilt(
    params: Tree,
    layer: str,
    basis: Basis,
    k: float = 40.0,
    d: int = 32,
    directions: jax.Array | None = None,
) -> Tree:
    """Make a layer respond strongly to the `d` flattest directions of its input.

    The layer is dense, or a 2-D convolution or patch embedding, whose input is then one patch.

    In the PCA bases of its input and output, the paper's weight matrix gets one block overwritten::

        W*[:d, -d:] = fliplr(diag(k σ[:d] / σ[0]))

    where σ are the deviations of the output. So k=0 zeroes that block, and is not quite the
    original. The mean output stays as it was: the bias is corrected or, in a layer without one,
    the flat directions are turned to be orthogonal to the mean input.

    Args:
        params: Linen variables or parameters, an NNX state or an NNX module. It is not modified.
        layer: the layer's name, or the end of its path.
        basis: `fit_pca` of what the layer receives: the images, if it gets them unscaled, or else
            `layer_inputs`.
        k: the tilting factor. It may be traced.
        d: the number of tilted directions.
        directions: orthonormal columns, shape ``(inputs, d)``, to use in place of the flattest.

    Returns:
        A tree of the same type and shapes.
    """
    found = matching_layer(params, layer, basis)
    inputs, outputs = found.matrix.shape
    d = static_integer("d", d, 0, min(inputs - (found.bias is None), outputs))
    if directions is not None and (found.bias is None or directions.shape != (inputs, d)):
        raise ValueError(f"directions need the shape {(inputs, d)} and a layer with a bias")
    kernel, bias = _tilted(found.matrix, found.bias, basis, number("k", k), d, directions)
    return with_layers(params, Layer(found.name, kernel.reshape(found.kernel.shape), bias))


def block_overwrite(outputs: Basis, k: Any, d: int, block: jax.Array | None = None) -> jax.Array:
    """What a tilt adds to a map's response to each of the `d` flattest directions, ``(d, n)``.

    `block` is the present response in the `d` main output components, if it is not zero.
    """
    main = outputs.components[:, :d].T
    top = outputs.variances[0]
    gains = k * jnp.sqrt(outputs.variances[:d] / jnp.where(top > 0, top, 1))
    change = gains[:, None] * main
    return change if block is None else change - matmul(block, main)


def flattest(basis: Basis, d: int) -> jax.Array:
    """The last `d` components as columns, from the very last."""
    return basis.components[:, ::-1][:, :d]


def output_basis(kernel: jax.Array, basis: Basis) -> Basis:
    """The PCA basis of ``x @ kernel``. It follows from that of x, with no pass over the data."""
    spread = jnp.sqrt(basis.variances)[:, None] * matmul(basis.components.T, kernel)
    variances, components = descending_eigh(matmul(spread.T, spread))
    return Basis(matmul(basis.mean, kernel), components, jnp.maximum(variances, 0))


def weights_in_bases(
    params: Any, layer: str, basis: Basis, reference: Any = None
) -> dict[str, jax.Array]:
    """A layer's matrix W (outputs × inputs) in the four pairs of bases of the paper's Figure 2.

    The keys are ``"standard"``, ``"pca_input"``, ``"pca_output"`` and ``"pca"``. The output basis
    is that of `reference`, by default `params`; pass the original to see where a tilt went.
    """
    kernel = matching_layer(params, layer, basis).matrix
    before = kernel if reference is None else matching_layer(reference, layer, basis).matrix
    left, right = output_basis(before, basis).components.T, matmul(kernel.T, basis.components)
    return {
        "standard": kernel.T,
        "pca_input": right,
        "pca_output": matmul(left, kernel.T),
        "pca": matmul(left, right),
    }


def control_directions(key: jax.Array, basis: Basis, kind: str, d: int) -> jax.Array:
    """Orthonormal columns for `tilt`'s `directions`, to compare the flat ones with.

    `kind` is ``"low"`` (the `d` of least variance, `tilt`'s default), ``"high"`` (the `d` of most)
    or ``"random"`` (a uniformly random subspace).
    """
    d = static_integer("d", d, 0, len(basis.mean))
    if one_of("kind", kind, CONTROLS) == "random":
        return jnp.linalg.qr(jax.random.normal(key, (len(basis.mean), d), jnp.float32))[0]
    return flattest(basis, d) if kind == "low" else basis.components[:, :d]


def matching_layer(params: Any, name: str, basis: Basis) -> Layer:
    """The named layer, if `basis` has as many dimensions as its input."""
    layer = linear_layer(params, name)
    if len(basis.mean) != len(layer.matrix):
        raise ValueError(
            f"{name!r} has {len(layer.matrix)} inputs but the basis has {len(basis.mean)} "
            f"dimensions; fit it to that layer's inputs, from layer_inputs(). A grouped or local "
            "convolution, or a kernel with several output axes, fits no basis"
        )
    return layer


@partial(jax.jit, static_argnums=4)
def _tilted(
    kernel: jax.Array, bias: jax.Array | None, basis: Basis, k: Any, d: int, directions: Any
) -> tuple[jax.Array, jax.Array | None]:
    old = kernel.astype(jnp.float32)
    flat = flattest(basis, d + 1) if directions is None else directions
    flat = flat[:, :d] if bias is not None else _orthogonal_to(basis.mean, flat)[:, :d]
    outputs = output_basis(old, basis)
    block = matmul(matmul(flat.T, old), outputs.components[:, :d])
    new = (old + matmul(flat, block_overwrite(outputs, k, d, block))).astype(kernel.dtype)
    return new, None if bias is None else bias - matmul(basis.mean, new.astype(jnp.float32) - old)


def _orthogonal_to(mean: jax.Array, directions: jax.Array) -> jax.Array:
    """Reflect orthonormal columns within their span so that only the last overlaps `mean`."""
    overlap = normalize(matmul(mean, directions))
    normal = normalize(overlap.at[-1].add(jnp.where(overlap[-1] < 0, -1, 1)))
    return directions - 2 * jnp.outer(matmul(directions, normal), normal)
