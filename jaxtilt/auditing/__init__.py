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
from jaxtilt.auditing.network import NetworkAudit, audit_network
from jaxtilt.auditing.weights import audit, repair

__all__ = [
    "Audit",
    "NetworkAudit",
    "audit",
    "audit_model",
    "audit_network",
    "filtered",
    "input_filter",
    "load_filtered",
    "low_variance",
    "repair",
    "save_filter",
]
