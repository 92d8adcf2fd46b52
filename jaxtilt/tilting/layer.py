"""Tilting a layer along the flat directions of its input (Tanay et al. 2018, section 4.1)."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtilt.checks import number, one_of, static_integer
from jaxtilt.classifiers.layers import Layer, Tree, linear_layer, with_layers
from jaxtilt.core.shapes import Key, PyTree, Scalar
from jaxtilt.cpu.once import jit_once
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
    directions: Float[jax.Array, "inputs d"] | None = None,
) -> Tree:
    """Make a layer respond strongly to the `d` flattest directions of its input.

    The layer is dense, or a 2-D convolution or patch embedding, whose input is then one patch.

    In the PCA bases of its input and output, the paper's weight matrix gets one block overwritten::

        W*[:d, -d:] = fliplr(diag(k σ[:d] / σ[0]))

    where σ are the deviations of the output. So k=0 zeroes that block, and is not quite the
    original. The mean output stays as it was: the bias is corrected or, in a layer without one,
    the flat directions are turned to be orthogonal to the mean input.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([1.0, 0.0]))
    >>> layer = {"kernel": jnp.array([[1.0], [0.0]]), "bias": jnp.zeros(1)}
    >>> tilted = tilt({"fc": layer}, "fc", basis, k=8.0, d=1)["fc"]
    >>> tilted["kernel"].tolist(), tilted["bias"].tolist()
    ([[1.0], [8.0]], [-4.0])

    Args:
        params: Linen variables or parameters, an NNX state or an NNX module. It is not modified.
        layer: the layer's name, or the end of its path.
        basis: `fit_pca` of what the layer receives: the images, if it gets them unscaled, or else
            `layer_inputs`.
        k: the tilting factor. It may be traced.
        d: the number of tilted directions.
        directions: orthonormal columns to use in place of the flattest.

    Returns:
        A tree of the same type and shapes.

    Reference: Tanay, Andrews and Griffin, "Built-in Vulnerabilities to Imperceptible Adversarial
    Perturbations" (2018), section 4.1.
    """
    found = matching_layer(params, layer, basis)
    inputs, outputs = found.matrix.shape
    # Without a bias, one more direction is needed to turn the others away from the mean.
    usable = inputs - 1 if found.bias is None else inputs
    d = static_integer("d", d, 0, min(usable, outputs))
    if directions is not None and (found.bias is None or directions.shape != (inputs, d)):
        raise ValueError(f"directions need the shape {(inputs, d)} and a layer with a bias")
    basis = basis._replace(mean=basis.mean + found.offset)
    kernel, bias = _tilted(found.matrix, found.bias, basis, number("k", k), d, directions)
    return with_layers(params, Layer(found.name, kernel.reshape(found.kernel.shape), bias))


def tilt_gains(outputs: Basis, k: float | Scalar, d: int) -> Float[jax.Array, " d"]:
    """``k σ[:d] / σ[0]``: how strongly each flat direction drives its leading output component."""
    largest = outputs.variances[0]
    return k * jnp.sqrt(outputs.variances[:d] / jnp.where(largest > 0, largest, 1))


def output_basis(kernel: Float[jax.Array, "inputs outputs"], basis: Basis) -> Basis:
    """The PCA basis of ``x @ kernel``. It follows from that of x, with no pass over the data."""
    spread = basis.coordinates(kernel.T) * jnp.sqrt(basis.variances)[None]
    variances, components = descending_eigh(matmul(spread, spread.T))
    return Basis(matmul(basis.mean, kernel), components, jnp.maximum(variances, 0))


def weights_in_bases(
    params: PyTree, layer: str, basis: Basis, reference: PyTree | None = None
) -> dict[str, Float[jax.Array, "outputs inputs"]]:
    """A layer's matrix W (outputs × inputs) in the four pairs of bases of the paper's Figure 2.

    The keys are ``"standard"``, ``"pca_input"``, ``"pca_output"`` and ``"pca"``. The output basis
    is that of `reference`, by default `params`; pass the original to see where a tilt went.
    """
    kernel = matching_layer(params, layer, basis).matrix
    before = kernel if reference is None else matching_layer(reference, layer, basis).matrix
    outputs = output_basis(before, basis)
    by_input = basis.coordinates(kernel.T)
    return {
        "standard": kernel.T,
        "pca_input": by_input,
        "pca_output": outputs.coordinates(kernel).T,
        "pca": outputs.coordinates(by_input.T).T,
    }


def control_directions(key: Key, basis: Basis, kind: str, d: int) -> Float[jax.Array, "inputs d"]:
    """Orthonormal columns for `tilt`'s `directions`, to compare the flat ones with.

    `kind` is ``"low"`` (the `d` of least variance, `tilt`'s default), ``"high"`` (the `d` of most)
    or ``"random"`` (a uniformly random subspace).
    """
    d = static_integer("d", d, 0, basis.size)
    if one_of("kind", kind, CONTROLS) == "random":
        return jnp.linalg.qr(jax.random.normal(key, (basis.size, d), jnp.float32))[0]
    return (basis.flattest(d) if kind == "low" else basis.leading(d)).columns()


def matching_layer(params: PyTree, name: str, basis: Basis) -> Layer:
    """The named layer, if `basis` has as many dimensions as its input."""
    layer = linear_layer(params, name)
    if basis.size != len(layer.matrix):
        raise ValueError(
            f"{name!r} has {len(layer.matrix)} inputs but the basis has {basis.size} "
            f"dimensions; fit it to that layer's inputs, from layer_inputs(). A grouped or local "
            "convolution, or a kernel with several output axes, fits no basis"
        )
    return layer


@partial(jit_once, static_argnums=4)
def _tilted(
    kernel: Float[jax.Array, "inputs outputs"],
    bias: Float[jax.Array, " outputs"] | None,
    basis: Basis,
    k: Scalar,
    d: int,
    directions: Float[jax.Array, "inputs d"] | None,
) -> tuple[Float[jax.Array, "inputs outputs"], Float[jax.Array, " outputs"] | None]:
    if bias is None:
        directions = _orthogonal_to(basis.mean, basis.flattest(d + 1).columns())
    elif directions is None:
        directions = basis.flattest(d).columns()
    old = kernel.astype(jnp.float32)
    outputs = output_basis(old, basis)
    leading = outputs.leading(d)
    old_block = leading.coordinates(matmul(directions.T, old))
    new_block = jnp.diag(tilt_gains(outputs, k, d))
    new = (old + matmul(directions, leading.combine(new_block - old_block))).astype(kernel.dtype)
    return new, None if bias is None else bias - matmul(basis.mean, new.astype(jnp.float32) - old)


def _orthogonal_to(
    mean: Float[jax.Array, " inputs"], directions: Float[jax.Array, "inputs d+1"]
) -> Float[jax.Array, "inputs d"]:
    """Orthonormal columns within the span of `directions`, and orthogonal to `mean`.

    A Householder reflection gathers all of the overlap in the last column, which is left out.
    """
    overlap = normalize(matmul(mean, directions))
    normal = normalize(overlap.at[-1].add(jnp.where(overlap[-1] < 0, -1, 1)))
    return (directions - 2 * jnp.outer(matmul(directions, normal), normal))[:, :-1]
