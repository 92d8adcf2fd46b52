"""Measuring a classifier: its robust accuracy, or each image's smallest distance."""

from jaxtilt.evaluation.cascade import evaluate, stages
from jaxtilt.evaluation.curves import AccuracyCurve, accuracy_curve

__all__ = ["AccuracyCurve", "accuracy_curve", "evaluate", "stages"]
