"""What an experiment returns. The modules beside this one draw and write it."""

from jaxtilt.report.figures import Bars, Curve, Curves, Figure, HeatMap, Histogram, ImageGrid
from jaxtilt.report.result import Published, Result, Row

__all__ = [
    "Bars",
    "Curve",
    "Curves",
    "Figure",
    "HeatMap",
    "Histogram",
    "ImageGrid",
    "Published",
    "Result",
    "Row",
]
