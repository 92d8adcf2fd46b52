"""Finding a backdoor in a model that you were handed, and removing it."""

from jaxtilt.trojans.detection import find_backdoor
from jaxtilt.trojans.findings import Finding
from jaxtilt.trojans.removal.cleaning import remove_backdoor
from jaxtilt.trojans.removal.report import CleanedModel, Removal, RemovalWarning

__all__ = [
    "CleanedModel",
    "Finding",
    "Removal",
    "RemovalWarning",
    "find_backdoor",
    "remove_backdoor",
]
