"""Principal components that are accurate at the small end, in float32 and in bounded memory."""

import itertools
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtilt.checks import traced, tracing
from jaxtilt.images import Array, as_float, checked, flatten
from jaxtilt.progress import progress

MAX_DIMENSION = 16_384
# Products of bytes centred on zero are below 2**14, so float32 adds up 2**10 of them exactly.
CHUNK = 1024
PANEL = 768

matmul = partial(jnp.matmul, precision="highest")


class Basis(NamedTuple):
    """A PCA basis of an m-dimensional space.

    Attributes:
        mean: shape ``(m,)``.
        components: shape ``(m, m)``, orthonormal, one component per column.
        variances: shape ``(m,)``, descending.
    """

    mean: jax.Array
    components: jax.Array
    variances: jax.Array

    def project(self, data: Array) -> jax.Array:
        """The coordinates of a batch in this basis, shape ``(N, m)``."""
        return matmul(self.centre(data), self.components)

    def centre(self, data: Array) -> jax.Array:
        """A batch as rows, less the mean."""
        rows = flatten(as_float(data))
        if rows.shape[1] != len(self.mean):
            raise ValueError(
                f"the basis has {len(self.mean)} dimensions, but a batch of shape {data.shape} "
                f"has {rows.shape[1]} per image"
            )
        return rows - self.mean[None]


def fit_pca(images: Array) -> Basis:
    """The PCA basis of a batch of images, or of any feature vectors of shape ``(N, m)``.

    Memory does not grow with N. Variances use the N - 1 denominator. Each component's largest
    entry is positive. Pixels that never change come last, one per component, with the first such
    pixel as the very last.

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
    moments = _traced_moments(jnp.asarray(rows)) if tracing() else _streamed_moments(rows)
    if not traced(moments) and not np.isfinite(moments.total).all():
        raise ValueError("the data contain NaN or infinite values")
    return _decompose(moments, float(count), 255.0 if rows.dtype == np.uint8 else 1.0)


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
    return list(itertools.pairwise([*range(0, size, PANEL), size]))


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


@partial(jax.jit, donate_argnums=0)
def _add(moments: _Moments, chunk: jax.Array, count: Any) -> _Moments:
    """Add the first `count` rows of a chunk."""
    real = (jnp.arange(len(chunk)) < count)[:, None]
    rows = jnp.where(real, chunk.astype(jnp.float32) - moments.shift[None], 0)
    total = moments.total + rows.sum(0)
    if chunk.dtype == jnp.uint8:
        # Whole numbers up to 256 are exact in bfloat16, which multiplies twice as fast or more.
        rows = rows.astype(jnp.bfloat16)
    columns = jax.lax.optimization_barrier(rows.T)
    panels = [
        panel + matmul(columns[start:end], rows[:, :end], preferred_element_type=jnp.float32)
        for panel, (start, end) in zip(moments.panels, _spans(rows.shape[1]), strict=True)
    ]
    varies = moments.varies | (real & (chunk != moments.first[None])).any(0)
    return moments._replace(varies=varies, total=total, panels=panels)


def _sample(rows: Any) -> Any:
    return rows[:: max(len(rows) // CHUNK, 1)][:CHUNK]


def _streamed_moments(rows: Any) -> _Moments:
    rows = np.asarray(rows)
    dtype = np.uint8 if rows.dtype == np.uint8 else np.float32
    moments, size = _empty(_sample(rows).astype(dtype)), min(CHUNK, len(rows))
    with progress("fitting PCA", len(rows)) as bar:
        for start in range(0, len(rows), size):
            chunk = rows[np.arange(start, start + size) % len(rows)].astype(dtype, copy=False)
            count = min(size, len(rows) - start)
            # Waiting here keeps the host from queueing up the whole data set on the device.
            moments = _add(jax.block_until_ready(moments), chunk, count)
            bar.update(count)
    return moments


def _traced_moments(rows: jax.Array) -> _Moments:
    size = min(CHUNK, len(rows))

    def add(moments: _Moments, start: jax.Array) -> tuple[_Moments, None]:
        chunk = rows.take(start + jnp.arange(size), axis=0, mode="clip")
        return _add(moments, chunk, len(rows) - start), None

    return jax.lax.scan(add, _empty(_sample(rows)), jnp.arange(0, len(rows), size))[0]


@jax.jit
def _decompose(moments: _Moments, count: Any, unit: Any) -> Basis:
    size = len(moments.total)
    lower = jnp.concatenate([jnp.pad(p, [(0, 0), (0, size - p.shape[1])]) for p in moments.panels])
    offset = moments.total / count
    scatter = jnp.tril(lower) + jnp.tril(lower, -1).T - jnp.outer(moments.total, offset)
    covariance = scatter / ((count - 1) * unit**2)

    # Constant pixels get a negative variance, which sends them to the end, apart from the rest.
    dead = ~moments.varies
    covariance = jnp.where(dead[:, None] | dead[None], 0, covariance)
    covariance -= jnp.diag(dead * jnp.maximum(covariance.diagonal().max(), 1e-30))
    values, vectors = jnp.linalg.eigh(covariance, symmetrize_input=False)

    # eigh errs by float32's epsilon times the largest variance, which swamps the smallest ones.
    # Their joint subspace is right, though, so diagonalise the covariance again within it.
    tail = min(size, max(size // 3, 512))
    span = vectors[:, :tail]
    fine, rotation = jnp.linalg.eigh(matmul(span.T, matmul(covariance, span)))
    values = jnp.concatenate([fine, values[tail:]])
    vectors = jnp.concatenate([matmul(span, rotation), vectors[:, tail:]], axis=1)

    pixels = jnp.argsort(~dead, stable=True)
    exact = jnp.arange(size)[:, None] == pixels[None]
    vectors = jnp.where(dead[pixels][None], exact, jnp.where(dead[:, None], 0, _oriented(vectors)))
    variances = jax.lax.cummax(jnp.maximum(values, 0))
    return Basis((moments.shift + offset) / unit, vectors[:, ::-1], variances[::-1])


def _oriented(vectors: jax.Array) -> jax.Array:
    return vectors * jnp.where(vectors.max(0) >= -vectors.min(0), 1, -1)[None]
