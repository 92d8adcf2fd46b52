"""Pretrained ImageNet classifiers from the Hugging Face Hub, as Linen modules."""

from jaxtilt.importers.hub.loading import Pretrained, load_pretrained

__all__ = ["Pretrained", "load_pretrained"]
