"""Distances between images, in pixel units. A norm goes by its name: "l0", "l1", "l2" or "linf"."""

from jaxtilt.norms.distances import changed_pixels, distance, length, median, project
from jaxtilt.norms.protocol import ConvexNorm, Norm
from jaxtilt.norms.registry import NORMS, as_convex_norm, as_norm
from jaxtilt.norms.vectors import normalize

__all__ = [
    "NORMS",
    "ConvexNorm",
    "Norm",
    "as_convex_norm",
    "as_norm",
    "changed_pixels",
    "distance",
    "length",
    "median",
    "normalize",
    "project",
]
