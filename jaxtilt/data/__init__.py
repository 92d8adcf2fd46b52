"""Public data sets and the user's own images, as NumPy arrays."""

from jaxtilt.data.dataset import Dataset, Split
from jaxtilt.data.loading import load, read_images

__all__ = ["Dataset", "Split", "load", "read_images"]
