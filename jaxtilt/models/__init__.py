"""The bundled Linen models. Each takes float images in [0, 1] and returns logits."""

from jaxtilt.models.config import ModelConfig
from jaxtilt.models.convnets import ConvNet, NetworkInNetwork, WideResNet
from jaxtilt.models.dense import MLP, Linear

__all__ = ["MLP", "ConvNet", "Linear", "ModelConfig", "NetworkInNetwork", "WideResNet"]
