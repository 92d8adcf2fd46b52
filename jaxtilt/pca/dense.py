"""Principal components that are accurate at the small end, in float32 and in bounded memory."""

import itertools
import math
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxtilt.checks import traced
from jaxtilt.core.batching import fold_batches
from jaxtilt.core.devices import on_cpu
from jaxtilt.core.images import as_float
from jaxtilt.core.shapes import Count, Scalar
from jaxtilt.cpu.once import jit_once
from jaxtilt.pca.basis import Basis, matmul

MAX_DIMENSION = 16_384
# Products of bytes centred on zero are below 2**14, so float32 adds up 2**10 of them exactly.
CHUNK = 1024
# The covariance is symmetric, so only about this many panels that cover its lower triangle are
# summed. Their heights suit matrix units: a multiple of the alignment, and not too small.
PANELS = 6
PANEL_ALIGNMENT = 128
SMALLEST_PANEL = 512
# The flattest components are diagonalised twice more: this share of them from the covariance, and
# then this many from the data.
REFINED_SHARE = 2 / 3
FINAL_WIDTH = 192
# A CPU's cache mixes up columns whose length is a multiple of this, which slows eigh by a quarter.
# Spare coordinates prevent that. They get the lowest eigenvalues, and are dropped.
ALIASED_WIDTH, SPARE_COLUMNS = 256, 16
# Even, so that the tapered covariance stays positive semi-definite.
TAPER_POWER = 4

Rows: TypeAlias = Shaped[jax.Array | np.ndarray, "batch m"]
Matrix: TypeAlias = Float[jax.Array, "n n"]
Factors: TypeAlias = tuple[Float[jax.Array, "height batch"], Float[jax.Array, "batch width"]]
# Which pixels, or which coordinates of a matrix, are the same in every image.
Constant: TypeAlias = Bool[jax.Array, " m"]


def fit_dense(rows: Rows) -> Basis:
    """The basis of the covariance's eigenvectors, as `fit_pca` describes it."""
    count, size = rows.shape
    unit = 255.0 if rows.dtype == np.uint8 else 1.0
    sample = rows[:: max(count // CHUNK, 1)][:CHUNK]
    moments = fold_batches("fitting PCA", CHUNK, _add, _empty(_narrow(sample)), rows)
    if not traced(moments) and not np.isfinite(moments.total).all():
        raise ValueError("the data contain NaN or infinite values")
    rough, constant = _decompose(moments, float(count), unit)
    # Rounding the covariance itself still blurs the very last components, so return to the data.
    span = _flat_span(rough, constant, FINAL_WIDTH)
    zero = jnp.zeros((span.shape[1],) * 2, jnp.float32)

    def add_projected(scatter: Matrix, chunk: Rows, count: Count) -> Matrix:
        return _add_projected(rough.mean, span, scatter, _narrow(chunk), count)

    scatter = fold_batches("fitting PCA", CHUNK, add_projected, zero, rows)
    basis = _finish(rough, constant, scatter / (count - 1))
    return basis if count > size else _order_unseen(basis, constant, count - 1)


def descending_eigh(matrix: Matrix) -> tuple[Float[jax.Array, " n"], Matrix]:
    """Eigenvalues from the largest, and eigenvectors whose largest entry is positive."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values[::-1], _oriented(vectors[:, ::-1])


class _Moments(NamedTuple):
    """Sums over the rows less `shift`. `panels` tile the lower triangle of their products."""

    shift: Float[jax.Array, " m"]
    first: Shaped[jax.Array, " m"]
    varies: Bool[jax.Array, " m"]
    total: Float[jax.Array, " m"]
    panels: list[Float[jax.Array, "height width"]]


def _spans(size: int) -> list[tuple[int, int]]:
    """The rows of the covariance that each panel covers."""
    height = max(PANEL_ALIGNMENT * math.ceil(size / PANELS / PANEL_ALIGNMENT), SMALLEST_PANEL)
    return list(itertools.pairwise([*range(0, size, height), size]))


@jit_once
def _empty(sample: Rows) -> _Moments:
    """Start from the mean of a sample: centring early avoids cancellation later."""
    size = sample.shape[1]
    shift = sample.astype(jnp.float32).mean(0)
    return _Moments(
        shift=shift.round() if sample.dtype == jnp.uint8 else shift,
        first=sample[0],
        varies=jnp.zeros(size, bool),
        total=jnp.zeros(size, jnp.float32),
        panels=[jnp.zeros((end - start, end), jnp.float32) for start, end in _spans(size)],
    )


def _add(moments: _Moments, chunk: Rows, count: Count) -> _Moments:
    """Add the first `count` rows of a chunk.

    This is two programs because XLA's CPU backend multiplies in bfloat16 only what arrives so.
    """
    sums, factors = _centred(moments._replace(panels=[]), _narrow(chunk), count)
    return sums._replace(panels=_add_products(moments.panels, factors))


@jax.jit
def _centred(moments: _Moments, chunk: Rows, count: Count) -> tuple[_Moments, list[Factors]]:
    """The moments with all but the products added, and each panel's two factors."""
    real = (jnp.arange(len(chunk)) < count)[:, None]
    rows = jnp.where(real, chunk.astype(jnp.float32) - moments.shift[None], 0)
    varies = moments.varies | (real & (chunk != moments.first[None])).any(0)
    moments = moments._replace(varies=varies, total=moments.total + rows.sum(0))
    if chunk.dtype == jnp.uint8:
        # Whole numbers up to 256 are exact in bfloat16, which multiplies twice as fast or more.
        rows = rows.astype(jnp.bfloat16)
    return moments, [(rows[:, start:end].T, rows[:, :end]) for start, end in _spans(rows.shape[1])]


@partial(jax.jit, donate_argnums=0)
def _add_products(panels: list[jax.Array], factors: list[Factors]) -> list[jax.Array]:
    pairs = zip(panels, factors, strict=True)
    return [panel + matmul(*pair, preferred_element_type=jnp.float32) for panel, pair in pairs]


@jax.jit
def _add_projected(
    mean: Float[jax.Array, " m"],
    span: Float[jax.Array, "m n"],
    scatter: Matrix,
    chunk: Rows,
    count: Count,
) -> Matrix:
    rows = matmul(as_float(chunk) - mean[None], span)
    rows = jnp.where((jnp.arange(len(chunk)) < count)[:, None], rows, 0)
    return scatter + matmul(rows.T, rows)


def _narrow(rows: Rows) -> Rows:
    """Bytes as they are, and all else as float32."""
    return rows if rows.dtype == np.uint8 else rows.astype(np.float32)


@jit_once
def _decompose(moments: _Moments, count: Scalar, unit: Scalar) -> tuple[Basis, Constant]:
    """A basis in ascending order, and the mask of the constant pixels, which lead it."""
    size, constant = len(moments.total), ~moments.varies
    lower = jnp.concatenate([jnp.pad(p, [(0, 0), (0, size - p.shape[1])]) for p in moments.panels])
    offset = moments.total / count
    scatter = jnp.tril(lower) + jnp.tril(lower, -1).T - jnp.outer(moments.total, offset)
    covariance = scatter / ((count - 1) * unit**2)
    variances, components = _eigh_apart(covariance, constant)
    basis = Basis((moments.shift + offset) / unit, components, variances)
    # eigh errs by float32's epsilon times the largest variance, which swamps the smallest ones.
    # Their joint subspace is right, though, so diagonalise the covariance again within it.
    # Float64 would not do, as TPUs have none.
    span = _flat_span(basis, constant, max(int(REFINED_SHARE * size), FINAL_WIDTH))
    return _refined(basis, constant, matmul(span.T, matmul(covariance, span))), constant


@jit_once
def _finish(basis: Basis, constant: Constant, covariance: Matrix) -> Basis:
    """The basis refined once more, in descending order, with the constant pixels as exact axes."""
    basis = _refined(basis, constant, covariance)
    pixels = jnp.argsort(~constant, stable=True)
    exact = jnp.arange(len(constant))[:, None] == pixels[None]
    varying = jnp.where(constant[:, None], 0, _oriented(basis.columns()))
    components = jnp.where(constant[pixels][None], exact, varying)
    variances = jax.lax.cummax(jnp.maximum(basis.variances, 0))
    return Basis(basis.mean, components[:, ::-1], variances[::-1])


@partial(jax.jit, static_argnums=2)
def _order_unseen(basis: Basis, constant: Constant, rank: int) -> Basis:
    """Rotate the components after the first `rank`, which the data leave arbitrary.

    Weak correlations are mostly chance in a small sample. Tapering them away, by a power of the
    correlation itself, leaves a covariance of far higher rank, whose order these components take.
    """
    seen, unseen = jnp.split(basis.columns(), [rank], axis=1)
    spread = seen * jnp.sqrt(basis.variances[:rank])[None]
    unit = spread / jnp.maximum(jnp.linalg.norm(spread, axis=1, keepdims=True), 1e-30)
    tapered = matmul(spread, spread.T) * matmul(unit, unit.T) ** TAPER_POWER
    apart = jnp.arange(rank, len(constant)) >= len(constant) - constant.sum()
    _, rotation = _eigh_apart(matmul(unseen.T, matmul(tapered, unseen)), apart)
    rotated = jnp.where(constant[:, None], 0, _oriented(matmul(unseen, rotation[:, ::-1])))
    components = jnp.concatenate([seen, jnp.where(apart[None], unseen, rotated)], axis=1)
    return Basis(basis.mean, components, basis.variances.at[rank:].set(0))


@partial(jit_once, static_argnums=2)
def _flat_span(basis: Basis, constant: Constant, width: int) -> Float[jax.Array, "m n"]:
    """The flattest components that are not constant pixels, as far as there are enough."""
    return jax.lax.dynamic_slice_in_dim(
        basis.columns(), constant.sum(), min(width, len(constant)), 1
    )


def _refined(basis: Basis, constant: Constant, covariance: Matrix) -> Basis:
    """The basis with its `_flat_span` rotated to diagonalise the covariance found there."""
    width = len(covariance)
    start = jnp.minimum(constant.sum(), len(constant) - width)
    variances, rotation = _eigh_apart(covariance, start + jnp.arange(width) < constant.sum())
    span = matmul(_flat_span(basis, constant, width), rotation)
    return basis._replace(
        components=jax.lax.dynamic_update_slice_in_dim(basis.columns(), span, start, 1),
        variances=jax.lax.dynamic_update_slice_in_dim(basis.variances, variances, start, 0),
    )


def _eigh_apart(covariance: Matrix, constant: Constant) -> tuple[Float[jax.Array, " n"], Matrix]:
    """`constant` coordinates get a negative variance, which keeps them first and unmixed."""
    covariance = jnp.where(constant[:, None] | constant[None], 0, covariance)
    spare = SPARE_COLUMNS if on_cpu() and len(constant) % ALIASED_WIDTH == 0 else 0
    depths = jnp.concatenate([constant, jnp.full(spare, 2)]).astype(covariance.dtype)
    penalty = jnp.diag(depths * jnp.maximum(covariance.diagonal().max(), 1e-30))
    padded = jnp.pad(covariance, (0, spare)) - penalty
    values, vectors = jnp.linalg.eigh(padded, symmetrize_input=False)
    return values[spare:], vectors[: len(constant), spare:]


def _oriented(vectors: Float[jax.Array, "m n"]) -> Float[jax.Array, "m n"]:
    """The columns, with the signs that make their largest entries positive."""
    return vectors * jnp.where(vectors.max(0) >= -vectors.min(0), 1, -1)[None]
