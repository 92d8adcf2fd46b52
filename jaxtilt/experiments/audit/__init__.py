"""Check a model that you were handed for tilts, decoders and backdoors, and take them out."""

from jaxtilt.experiments.audit.running import run
from jaxtilt.experiments.audit.settings import Config

__all__ = ["Config", "run"]
