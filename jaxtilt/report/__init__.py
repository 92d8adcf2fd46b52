"""What an experiment returns, and what a finished run opens as."""

from jaxtilt.report.figures import Bars, Curve, Curves, Figure, HeatMap, Histogram, ImageGrid
from jaxtilt.report.output.loading import load_results
from jaxtilt.report.result import Failure, Published, Result, Row

__all__ = [
    "Bars",
    "Curve",
    "Curves",
    "Failure",
    "Figure",
    "HeatMap",
    "Histogram",
    "ImageGrid",
    "Published",
    "Result",
    "Row",
    "load_results",
]
