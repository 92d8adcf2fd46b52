"""Finding a backdoor in a model that you were handed, and removing it."""

from jaxtilt.trojans.detection import find_backdoor
from jaxtilt.trojans.findings import Finding

__all__ = ["Finding", "find_backdoor"]
