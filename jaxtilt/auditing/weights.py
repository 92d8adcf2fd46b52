"""Auditing and repairing one layer, from its weights and the basis of its input."""

import bisect
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxtilt.auditing import findings
from jaxtilt.auditing.coverage import Coverage
from jaxtilt.auditing.findings import Audit
from jaxtilt.auditing.neighbours import steadied
from jaxtilt.auditing.unmixing import FEWEST_COMPONENTS, Weights, estimate_tilt
from jaxtilt.classifiers.layers import Layer, Tree, with_layers
from jaxtilt.core.shapes import PyTree
from jaxtilt.pca.basis import Basis, matmul
from jaxtilt.pca.matrices import Mask
from jaxtilt.tilting.layer import matching_layer

THRESHOLD = 2.0
# The numbers of bands that are tried, as long as each band has enough components.
BANDS = (2, 4, 8, 16, 32)
NARROWEST_BAND = 16
POWER_STEPS = 24
# A repair that expects to miss the honest outputs by less than this share tries no second basis.
HARMLESS_ERROR = 0.002

Matrix: TypeAlias = Float[jax.Array, "inputs outputs"]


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
    weights = _in_basis(found.matrix, basis)
    if not np.isfinite(weights).all():
        raise ValueError(f"{layer!r} has NaN or infinite weights")
    score = _score(weights)

    suspects, images_needed = np.zeros(len(weights), bool), None
    if score > threshold:
        suspects = _suspects(weights, coverage, threshold)
    elif not coverage.ample:
        seen, unseen = (np.linalg.norm(part, 2) for part in np.split(weights, [coverage.seen]))
        images_needed = coverage.needed_for(len(weights)) if unseen > threshold * seen else None
    directions = findings.strongest_directions(basis, weights.T, suspects)
    return Audit(
        score=score,
        threshold=threshold,
        spectrum=np.linalg.norm(weights, axis=1),
        variances=np.asarray(basis.variances),
        suspects=suspects,
        directions=directions.reshape(-1, *found.kernel.shape[:-1]),
        images_needed=images_needed,
    )


def repair(params: Tree, layer: str, basis: Basis, *, threshold: float = THRESHOLD) -> Tree:
    """Subtract the tilt that `audit` finds in a layer, and keep the layer's mean output.

    The basis need not be the attacker's. In any other, the tilt leaks into components that the
    model needs, so it is estimated for each direction of the output, and each weight loses only
    the tilt's share. Some leak is left: it grows with what the tilt itself does to ordinary
    outputs, and shrinks with more images in the basis. A layer of fewer than 64 inputs is too small
    for that estimate, and is made to ignore the suspect components altogether.

    The arguments are `audit`'s. A layer that passes keeps its weights, and a repaired one is no
    longer suspicious. If the audit cannot tell, a ValueError says how many images it needs.

    >>> basis = Basis(jnp.array([0.5, 0.5]), jnp.eye(2), jnp.array([1.0, 0.001]))
    >>> layer = {"kernel": jnp.array([[1.0], [8.0]]), "bias": jnp.zeros(1)}
    >>> repaired = repair({"fc": layer}, "fc", basis)["fc"]
    >>> repaired["kernel"].tolist(), repaired["bias"].tolist()
    ([[1.0], [0.0]], [4.0])

    Returns:
        A tree of the same type and shapes. `params` is not modified.
    """
    audited = audit(params, layer, basis, threshold=threshold)
    found = matching_layer(params, layer, basis)
    if not audited.suspicious:
        return with_layers(params, found)
    old = found.matrix.astype(jnp.float32)
    new = old
    if basis.size >= FEWEST_COMPONENTS:
        new = old - _tilt_in(old, basis, audited.suspects, threshold)
    # Components that are still suspect go as a whole.
    left = basis.select(_suspects(_in_basis(new, basis), Coverage.of(basis), threshold))
    new = new - left.combine(left.coordinates(new.T)).T

    mean = basis.mean + found.offset
    lost = matmul(mean, old - new)
    if found.bias is None:
        # The other components make up for it, each by how large and how steady its mean is.
        means = basis.coordinates(mean)
        shares = jnp.where(audited.suspects, 0, means / (basis.variances + basis.variances.mean()))
        new += jnp.outer(basis.combine(shares), lost) / (matmul(shares, means) + 1e-6)
    bias = None if found.bias is None else found.bias + lost
    return with_layers(params, Layer(found.name, new.reshape(found.kernel.shape), bias))


def _tilt_in(matrix: Matrix, basis: Basis, suspects: Mask, threshold: float) -> Matrix:
    """The tilt as estimated in this basis, or in a `steadied` one if that promises less error."""
    weights, variances = _in_basis(matrix, basis), Coverage.of(basis).variances
    estimate = estimate_tilt(weights, variances, suspects)
    honest = np.square(weights - estimate.tilt, dtype=float).sum(1)
    if basis.separable or variances @ estimate.errors <= HARMLESS_ERROR**2 * (variances @ honest):
        return basis.combine(estimate.tilt.T).T

    other = steadied(basis)
    weights, variances = _in_basis(matrix, other), np.asarray(other.variances)
    suspects = _suspects(weights, Coverage.of(other), threshold)
    if suspects.any():
        rival = estimate_tilt(weights, variances, suspects)
        # A sample understates the variance of its own last components, so both get the other's.
        overlaps = np.square(basis.coordinates(other.columns().T))
        if variances @ rival.errors < variances @ overlaps @ estimate.errors:
            basis, estimate = other, rival
    return basis.combine(estimate.tilt.T).T


def _in_basis(matrix: Matrix, basis: Basis) -> Weights:
    return np.asarray(basis.coordinates(matrix.astype(jnp.float32).T).T)


def _suspects(weights: Weights, coverage: Coverage, threshold: float) -> Mask:
    """The components to remove for the weights to pass, with the rest of their tilt."""
    if _score(weights) <= threshold:
        return np.zeros(len(weights), bool)
    spectrum = np.linalg.norm(weights, axis=1)
    order = findings.removal_order(spectrum, coverage.variances)
    needed = _fewest_to_remove(weights, order, threshold)
    return findings.suspects(spectrum, coverage.variances, needed)


def _fewest_to_remove(weights: Weights, order: Int[np.ndarray, " m"], threshold: float) -> int:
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


def _score(weights: Weights) -> float:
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
