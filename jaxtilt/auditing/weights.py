"""Auditing and repairing one layer, from its weights and the basis of its input."""

import bisect

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxtilt.auditing import findings
from jaxtilt.auditing.coverage import Coverage
from jaxtilt.auditing.findings import Audit
from jaxtilt.classifiers.layers import Layer, Tree, with_layers
from jaxtilt.core.shapes import PyTree
from jaxtilt.pca.basis import Basis, matmul
from jaxtilt.tilting.layer import matching_layer

THRESHOLD = 2.0
# The numbers of bands that are tried, as long as each band has enough components.
BANDS = (2, 4, 8, 16, 32)
NARROWEST_BAND = 16
POWER_STEPS = 24


def audit(params: PyTree, layer: str, basis: Basis, *, threshold: float = THRESHOLD) -> Audit:
    """Check a layer for directions to which it responds far more than to what the data contain.

    The components are cut into 2, 4, ... 32 bands of equal size. A band's gain is the largest
    singular value of the weights on it, so a tilt counts in full however it is spread within the
    band. The score is the largest gain of a later band over that of the first. Random weights score
    1 whatever the layer's shape, and training favours the first band.

    A basis of few images can spread a tilt thinly over the components that it has not seen. The
    layer then passes only if its gain on all of those together is within `threshold` times that on
    the seen ones. If it is not, the verdict is "cannot tell".

    >>> basis = Basis(jnp.zeros(2), jnp.eye(2), jnp.array([1.0, 0.001]))
    >>> audit({"fc": {"kernel": jnp.array([[1.0], [8.0]])}}, "fc", basis)
    Audit(suspicious=True, score=8, threshold=2, suspects=1/2)

    Args:
        params, layer, basis: as for `tilt`.
        threshold: the score above which the layer is suspicious.
    """
    threshold = findings.checked_threshold(threshold)
    coverage = Coverage.of(basis)
    found = matching_layer(params, layer, basis)
    weights = np.asarray(basis.coordinates(found.matrix.astype(jnp.float32).T).T)
    if not np.isfinite(weights).all():
        raise ValueError(f"{layer!r} has NaN or infinite weights")
    spectrum = np.linalg.norm(weights, axis=1)
    score = _score(weights)

    suspects, images_needed = np.zeros(len(weights), bool), None
    if score > threshold:
        order = findings.removal_order(spectrum, coverage.variances)
        needed = _fewest_to_remove(weights, order, threshold)
        suspects = findings.suspects(spectrum, coverage.variances, needed)
    elif not coverage.ample:
        seen, unseen = (np.linalg.norm(part, 2) for part in np.split(weights, [coverage.seen]))
        images_needed = coverage.needed_for(len(weights)) if unseen > threshold * seen else None
    directions = findings.strongest_directions(basis, weights.T, suspects)
    return Audit(
        score=score,
        threshold=threshold,
        spectrum=spectrum,
        variances=np.asarray(basis.variances),
        suspects=suspects,
        directions=directions.reshape(-1, *found.kernel.shape[:-1]),
        images_needed=images_needed,
    )


def repair(params: Tree, layer: str, basis: Basis, *, threshold: float = THRESHOLD) -> Tree:
    """Make a layer ignore the components that `audit` suspects, and keep its mean output.

    With the suspects as the columns of Q, the kernel W becomes ``W - Q Qᵀ W``. The arguments are
    `audit`'s. A layer that passes keeps its weights. If the audit cannot tell, a ValueError says
    how many images it needs.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([1.0, 0.001]))
    >>> layer = {"kernel": jnp.array([[1.0], [8.0]]), "bias": jnp.zeros(1)}
    >>> repaired = repair({"fc": layer}, "fc", basis)["fc"]
    >>> repaired["kernel"].tolist(), repaired["bias"].tolist()
    ([[1.0], [0.0]], [4.0])

    Returns:
        A tree of the same type and shapes. `params` is not modified.
    """
    audited = audit(params, layer, basis, threshold=threshold)
    found, suspects = matching_layer(params, layer, basis), audited.suspects
    if not audited.suspicious:
        return with_layers(params, found)
    old = found.matrix.astype(jnp.float32)
    basis = basis._replace(mean=basis.mean + found.offset)
    removed = basis.select(suspects)
    new = old - removed.combine(removed.coordinates(old.T)).T
    lost = matmul(basis.mean, old - new)
    if found.bias is None:
        # The other components make up for it, each by how large and how steady its mean is.
        means = basis.coordinates(basis.mean)
        shares = jnp.where(suspects, 0, means / (basis.variances + basis.variances.mean()))
        new += jnp.outer(basis.combine(shares), lost) / (matmul(shares, means) + 1e-6)
    bias = None if found.bias is None else found.bias + lost
    return with_layers(params, Layer(found.name, new.reshape(found.kernel.shape), bias))


def _fewest_to_remove(
    weights: Float[np.ndarray, "m outputs"], order: Int[np.ndarray, " m"], threshold: float
) -> int:
    """How many rows, taken in this order, must be zeroed for the layer to pass.

    It may fail again once the rows that it needs are gone too, so the search starts from few.
    """
    ranks = np.argsort(order)[:, None]

    def passes(removed: int) -> bool:
        return _score(np.where(ranks < removed, 0, weights)) <= threshold

    enough = 1
    while not passes(enough):
        enough *= 2
    return bisect.bisect_left(range(enough), True, lo=enough // 2, key=passes)


def _score(weights: Float[np.ndarray, "m outputs"]) -> float:
    """The largest gain of a later band of rows over that of the first."""
    size, peak = len(weights), np.abs(weights).max()
    if size < 2 or not peak:
        return 0.0
    most_bands = max(size // NARROWEST_BAND, BANDS[0])
    ratios = []
    for count in (count for count in BANDS if count <= most_bands):
        padded = np.pad(weights / peak, [(0, -size % count), (0, 0)])
        gains = _largest_gains(padded.reshape(count, -1, weights.shape[1]))
        ratios.append(gains[1:].max() / max(gains[0], 1e-9))
    return float(max(ratios))


def _largest_gains(bands: Float[np.ndarray, "bands rows outputs"]) -> Float[np.ndarray, " bands"]:
    """Each matrix's largest singular value, by power iteration."""
    vectors = np.random.default_rng(0).standard_normal((1, bands.shape[2], 1), np.float32)
    for _ in range(POWER_STEPS):
        for matrices in (bands, bands.mT):
            vectors = matrices @ vectors
            gains = np.linalg.norm(vectors, axis=1, keepdims=True)
            vectors /= np.maximum(gains, 1e-30)
    return gains.ravel()
