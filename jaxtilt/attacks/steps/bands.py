"""Random directions from bands of frequencies, or from bands of a basis's components."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Bool, Float, Int

from jaxtilt.attacks.steps.windows import picture
from jaxtilt.checks import traced
from jaxtilt.core import noise
from jaxtilt.core.shapes import AnyArray, Image, Key
from jaxtilt.pca.basis import Basis
from jaxtilt.pca.cosine import COLOURS

# Where one band of frequencies ends and the next begins, as shares of the highest along an axis.
EDGES = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4])
# An edge is left out if the band below it would have fewer frequencies than this along an axis.
FEWEST_FREQUENCIES = 3
# From each end of a basis, the first band ends after this many components, and each later one
# this many times further in.
FEWEST_COMPONENTS, BAND_GROWTH = 32, 4

# One flag for each band.
Chosen: TypeAlias = Bool[AnyArray, " bands"]


class White(NamedTuple):
    """A single band of all directions."""

    def count(self, image: Image) -> int:
        """The number of bands."""
        return 1

    def draw(self, key: Key, image: Image, chosen: Chosen) -> Image:
        """A direction of any length in the chosen bands."""
        return _white(key, image.shape)


class Frequencies(NamedTuple):
    """Cosine waves in bands from coarse to fine: those of brightness, then those of colour."""

    def count(self, image: Image) -> int:
        """The number of bands."""
        return int(_frequency_bands(image).max()) + 1

    def below(self, image: Image, share: float) -> Chosen:
        """The bands that begin below this share of the highest frequency."""
        starts = np.concatenate([[0], _edges(image)])
        return np.resize(starts < share, self.count(image))

    def draw(self, key: Key, image: Image, chosen: Chosen) -> Image:
        """A direction of any length in the chosen bands."""
        bands = _frequency_bands(image)
        channels, rows, columns = bands.shape
        waves = _only(chosen, bands, _white(key, bands.shape))
        planes = jnp.einsum("hi,ciw->chw", _cosines(rows), waves @ _cosines(columns).T)
        if channels != len(COLOURS):
            return jnp.moveaxis(planes, 0, -1).reshape(image.shape)
        colours = COLOURS.astype(np.float32)[:, None, None]
        first, second, third = (planes[c, ..., None] * colours[c] for c in range(channels))
        return (first + second + third).reshape(image.shape)


class Components(NamedTuple):
    """A basis's components in bands, narrow at both ends, where models differ most."""

    basis: Basis
    weights: Float[AnyArray, " d"]

    def count(self, image: Image) -> int:
        """The number of bands."""
        return int(self._bands.max()) + 1

    def draw(self, key: Key, image: Image, chosen: Chosen) -> Image:
        """A direction of any length in the chosen bands."""
        self.basis.check_fits(image[None])
        coordinates = _only(chosen, self._bands, self.weights * _white(key, self._bands.shape))
        return self.basis.combine(coordinates).reshape(image.shape)

    @property
    def _bands(self) -> Int[np.ndarray, " d"]:
        count = len(self.weights)
        depths = FEWEST_COMPONENTS * BAND_GROWTH ** np.arange(count.bit_length(), dtype=float)
        depths = depths[depths <= count / 3]
        return np.digitize(np.arange(count), np.concatenate([depths, count - depths[::-1]]))


Bands: TypeAlias = White | Frequencies | Components


def components(basis: Basis | None, weights: AnyArray | None) -> Components | None:
    """An attack's `basis` and `weights`, checked; None if it was given no basis."""
    if basis is None:
        if weights is not None:
            raise ValueError("weights are for the components of a basis; give basis as well")
        return None
    if not isinstance(basis, Basis):
        raise TypeError(f"basis must come from jaxtilt.fit_pca, not be a {type(basis).__name__}")
    count = len(basis.variances)
    if count == 0:
        raise ValueError("the basis has no components")
    if weights is None:
        return Components(basis, np.ones(count, np.float32))
    if np.shape(weights) != (count,):
        raise ValueError(f"the basis has {count} components, but weights {np.shape(weights)}")
    if not traced(weights) and not (np.min(weights) >= 0 and 0 < np.max(weights) < np.inf):
        raise ValueError("weights must be finite and not negative, and some must be positive")
    return Components(basis, jnp.asarray(weights, jnp.float32))


def frequencies(image: Image) -> Frequencies | White:
    """The bands for an example. A vector's values have no neighbours, and so no frequencies."""
    return White() if image.ndim < 2 else Frequencies()


def _white(key: Key, shape: tuple[int, ...]) -> jax.Array:
    """Uniform noise is far cheaper than Gaussian, and a model sees only sums of many values."""
    return noise.uniform(key, shape) - 0.5


def _only(chosen: Chosen, bands: Int[np.ndarray, "*shape"], values: jax.Array) -> jax.Array:
    """`values` in the chosen bands. The flags go into one word: a shift beats a gather."""
    word = jnp.sum(jnp.asarray(chosen, jnp.int32) << np.arange(len(chosen), dtype=np.int32))
    return jnp.where((word >> np.int32(bands)) & 1 == 1, values, 0)


def _shape(image: Image) -> tuple[int, ...]:
    return jax.eval_shape(picture, image).shape


def _edges(image: Image) -> Float[np.ndarray, " edges"]:
    return EDGES[EDGES * max(_shape(image)[:2]) >= FEWEST_FREQUENCIES]


def _frequency_bands(image: Image) -> Int[np.ndarray, "channels rows columns"]:
    rows, columns, channels = _shape(image)
    edges = _edges(image)
    plane = np.digitize(
        np.hypot(np.arange(rows)[:, None] / rows, np.arange(columns) / columns), edges
    )
    if channels != len(COLOURS):
        return np.stack([plane] * channels)
    return np.stack([plane, plane + len(edges) + 1, plane + len(edges) + 1])


def _cosines(side: int) -> Float[np.ndarray, "side side"]:
    """The orthonormal cosine waves along one axis, one in each column."""
    return scipy.fft.idct(np.eye(side, dtype=np.float32), axis=0, norm="ortho")
