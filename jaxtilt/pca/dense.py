"""Principal components that are accurate at the small end, in float32 and in bounded memory."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.checks import traced, tracing
from jaxtilt.core.images import Array, as_float, checked, flatten
from jaxtilt.core.progress import progress
from jaxtilt.pca.basis import Basis, matmul

MAX_DIMENSION = 16_384
# Products of bytes centred on zero are below 2**14, so float32 adds up 2**10 of them exactly.
CHUNK = 1024
PANELS = 6
FINAL_WIDTH = 192
# Even, so that the tapered covariance stays positive semi-definite.
TAPER_POWER = 4


def fit_pca(images: Array) -> Basis:
    """The PCA basis of a batch of images, or of any feature vectors of shape ``(N, m)``.

    Memory does not grow with N. Variances use the N - 1 denominator. Each component's largest
    entry is positive. Pixels that never change come last, one per component, with the first such
    pixel as the very last. N images vary in at most N - 1 directions. The other components have
    variance 0, and run from the one that further images would most likely use to the least likely.

    >>> basis = fit_pca(jnp.array([[0.0, 0.0], [0.0, 0.5], [0.0, 1.0]]))
    >>> basis.variances.tolist(), basis.components[:, -1].tolist()
    ([0.25, 0.0], [1.0, 0.0])
    """
    images = images if isinstance(images, jax.Array) else np.asarray(images)
    features = images.ndim == 2 and jnp.issubdtype(images.dtype, jnp.floating)
    rows = flatten(images if features else checked(images))
    count, size = rows.shape
    if count < 2:
        raise ValueError(f"PCA needs at least two images, got {count}")
    if size > MAX_DIMENSION:
        raise ValueError(
            f"a dense PCA handles at most {MAX_DIMENSION} dimensions, and these images have "
            f"{size}; downscale them, or fit it to a hidden layer's inputs"
        )
    unit = 255.0 if rows.dtype == np.uint8 else 1.0
    sample = rows[:: max(count // CHUNK, 1)][:CHUNK]
    moments = _accumulate(_add, _empty(_narrow(sample)), rows)
    if not traced(moments) and not np.isfinite(moments.total).all():
        raise ValueError("the data contain NaN or infinite values")
    rough, dead = _decompose(moments, float(count), unit)
    # Rounding the covariance itself still blurs the very last components, so return to the data.
    span = _tail(rough, dead, FINAL_WIDTH)
    zero = jnp.zeros((span.shape[1],) * 2, jnp.float32)
    scatter = _accumulate(partial(_add_projected, rough.mean, span), zero, rows)
    basis = _finish(rough, dead, scatter / (count - 1))
    return basis if count > size else _order_unseen(basis, dead, count - 1)


def descending_eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvalues from the largest, and eigenvectors whose largest entry is positive."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values[::-1], _oriented(vectors[:, ::-1])


class _Moments(NamedTuple):
    """Sums over the rows less `shift`. `panels` tile the lower triangle of their products."""

    shift: jax.Array
    first: jax.Array
    varies: jax.Array
    total: jax.Array
    panels: list[jax.Array]


def _spans(size: int) -> list[tuple[int, int]]:
    width = max(128 * math.ceil(size / PANELS / 128), 512)
    return list(itertools.pairwise([*range(0, size, width), size]))


@jax.jit
def _empty(sample: jax.Array) -> _Moments:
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


def _add(moments: _Moments, chunk: jax.Array, count: Any) -> _Moments:
    """Add the first `count` rows of a chunk.

    This is two programs because XLA's CPU backend multiplies in bfloat16 only what arrives so.
    """
    sums, factors = _centred(moments._replace(panels=[]), chunk, count)
    return sums._replace(panels=_add_products(moments.panels, factors))


@jax.jit
def _centred(moments: _Moments, chunk: jax.Array, count: Any) -> tuple[_Moments, list[Any]]:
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
def _add_products(panels: list[jax.Array], factors: list[Any]) -> list[jax.Array]:
    pairs = zip(panels, factors, strict=True)
    return [panel + matmul(*pair, preferred_element_type=jnp.float32) for panel, pair in pairs]


@jax.jit
def _add_projected(
    mean: jax.Array, span: jax.Array, scatter: jax.Array, chunk: jax.Array, count: Any
) -> jax.Array:
    rows = matmul(as_float(chunk) - mean[None], span)
    rows = jnp.where((jnp.arange(len(chunk)) < count)[:, None], rows, 0)
    return scatter + matmul(rows.T, rows)


def _narrow(rows: Any) -> Any:
    return rows if rows.dtype == np.uint8 else rows.astype(np.float32)


def _accumulate(add: Callable[..., Any], total: Any, rows: Any) -> Any:
    """Fold ``add(total, chunk, real rows in it)`` over chunks of one size."""
    count, size = len(rows), min(CHUNK, len(rows))

    def step(total: Any, start: Any) -> tuple[Any, None]:
        chunk = rows[(start + np.arange(size)).clip(max=count - 1)]
        return add(total, _narrow(chunk), count - start), None

    if tracing():
        rows = jnp.asarray(rows)
        return jax.lax.scan(step, total, jnp.arange(0, count, size))[0]
    rows = np.asarray(rows)
    with progress("fitting PCA", count) as bar:
        for start in range(0, count, size):
            # Waiting here keeps the host from queueing up the whole data set on the device.
            total, _ = step(jax.block_until_ready(total), start)
            bar.update(min(size, count - start))
    return total


@jax.jit
def _decompose(moments: _Moments, count: Any, unit: Any) -> tuple[Basis, jax.Array]:
    """A basis in ascending order, and the mask of the constant pixels, which lead it."""
    size, dead = len(moments.total), ~moments.varies
    lower = jnp.concatenate([jnp.pad(p, [(0, 0), (0, size - p.shape[1])]) for p in moments.panels])
    offset = moments.total / count
    scatter = jnp.tril(lower) + jnp.tril(lower, -1).T - jnp.outer(moments.total, offset)
    covariance = scatter / ((count - 1) * unit**2)
    variances, components = _eigh_apart(covariance, dead)
    basis = Basis((moments.shift + offset) / unit, components, variances)
    # eigh errs by float32's epsilon times the largest variance, which swamps the smallest ones.
    # Their joint subspace is right, though, so diagonalise the covariance again within it.
    span = _tail(basis, dead, max(2 * size // 3, FINAL_WIDTH))
    return _refined(basis, dead, matmul(span.T, matmul(covariance, span))), dead


@jax.jit
def _finish(basis: Basis, dead: jax.Array, covariance: jax.Array) -> Basis:
    mean, components, variances = _refined(basis, dead, covariance)
    pixels = jnp.argsort(~dead, stable=True)
    exact = jnp.arange(len(dead))[:, None] == pixels[None]
    living = jnp.where(dead[:, None], 0, _oriented(components))
    components = jnp.where(dead[pixels][None], exact, living)
    return Basis(mean, components[:, ::-1], jax.lax.cummax(jnp.maximum(variances, 0))[::-1])


@partial(jax.jit, static_argnums=2)
def _order_unseen(basis: Basis, dead: jax.Array, rank: int) -> Basis:
    """Rotate the components after the first `rank`, which the data leave arbitrary.

    Weak correlations are mostly chance in a small sample. Tapering them away, by a power of the
    correlation itself, leaves a covariance of far higher rank, whose order these components take.
    """
    seen, unseen = basis.components[:, :rank], basis.components[:, rank:]
    spread = seen * jnp.sqrt(basis.variances[:rank])[None]
    unit = spread / jnp.maximum(jnp.linalg.norm(spread, axis=1, keepdims=True), 1e-30)
    tapered = matmul(spread, spread.T) * matmul(unit, unit.T) ** TAPER_POWER
    constant = jnp.arange(rank, len(dead)) >= len(dead) - dead.sum()
    _, rotation = _eigh_apart(matmul(unseen.T, matmul(tapered, unseen)), constant)
    rotated = jnp.where(dead[:, None], 0, _oriented(matmul(unseen, rotation[:, ::-1])))
    components = jnp.concatenate([seen, jnp.where(constant[None], unseen, rotated)], axis=1)
    return Basis(basis.mean, components, basis.variances.at[rank:].set(0))


@partial(jax.jit, static_argnums=2)
def _tail(basis: Basis, dead: jax.Array, width: int) -> jax.Array:
    """The flattest components that are not constant pixels, as far as there are enough."""
    return jax.lax.dynamic_slice_in_dim(basis.components, dead.sum(), min(width, len(dead)), 1)


def _refined(basis: Basis, dead: jax.Array, covariance: jax.Array) -> Basis:
    """The basis with its `_tail` rotated to diagonalise the covariance found there."""
    width = len(covariance)
    start = jnp.minimum(dead.sum(), len(dead) - width)
    variances, rotation = _eigh_apart(covariance, start + jnp.arange(width) < dead.sum())
    span = matmul(_tail(basis, dead, width), rotation)
    return basis._replace(
        components=jax.lax.dynamic_update_slice_in_dim(basis.components, span, start, 1),
        variances=jax.lax.dynamic_update_slice_in_dim(basis.variances, variances, start, 0),
    )


def _eigh_apart(covariance: jax.Array, dead: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`dead` coordinates get a negative variance, which keeps them first and unmixed."""
    covariance = jnp.where(dead[:, None] | dead[None], 0, covariance)
    penalty = jnp.diag(dead * jnp.maximum(covariance.diagonal().max(), 1e-30))
    values, vectors = jnp.linalg.eigh(covariance - penalty, symmetrize_input=False)
    return values, vectors


def _oriented(vectors: jax.Array) -> jax.Array:
    return vectors * jnp.where(vectors.max(0) >= -vectors.min(0), 1, -1)[None]
