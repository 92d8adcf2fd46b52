"""Checking a model for a hidden tilt, and taking it out."""

from jaxtilt.auditing.filtering import (
    filtered,
    input_filter,
    load_filtered,
    low_variance,
    save_filter,
)
from jaxtilt.auditing.findings import Audit
from jaxtilt.auditing.gradients import audit_model
from jaxtilt.auditing.weights import audit, repair

__all__ = [
    "Audit",
    "audit",
    "audit_model",
    "filtered",
    "input_filter",
    "load_filtered",
    "low_variance",
    "repair",
    "save_filter",
]
