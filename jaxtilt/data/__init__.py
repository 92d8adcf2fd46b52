"""Public data sets and the user's own images, as NumPy arrays."""

from jaxtilt.data.dataset import Dataset, Split
from jaxtilt.data.framing import Framing
from jaxtilt.data.loading import load, read_images

__all__ = ["Dataset", "Framing", "Split", "load", "read_images"]
