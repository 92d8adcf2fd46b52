"""A bundled model described by plain values, as configs and model files hold it."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from flax import linen as nn

from jaxtilt.checks import integer, number, one_of
from jaxtilt.models.convnets import ConvNet, NetworkInNetwork, WideResNet
from jaxtilt.models.dense import MLP, Linear

MODELS: dict[str, Any] = {
    "linear": Linear,
    "mlp": MLP,
    "convnet": ConvNet,
    "wrn": WideResNet,
    "nin": NetworkInNetwork,
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model's name and settings. One that is None keeps the model's default."""

    name: str
    hidden: tuple[int, ...] | None = None
    channels: tuple[int, ...] | None = None
    repeats: int | None = None
    kernel: int | None = None
    padding: Literal["SAME", "VALID"] | None = None
    dropout: float | None = None
    carlini: bool | None = None
    depth: int | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        known = MODELS[one_of("model.name", self.name, MODELS)].__dataclass_fields__
        for key, value in self._settings().items():
            if key not in known:
                raise ValueError(f"model.{key} is not a setting of the {self.name} model")
            if key == "dropout":
                number("model.dropout", value, 0, 0.99)
            elif key not in ("padding", "carlini"):
                for size in np.ravel(value):
                    integer(f"model.{key}", size, 1)
        self.build(2)

    def build(self, classes: int) -> nn.Module:
        """The Linen module, with this many classes."""
        return MODELS[self.name](classes=classes, **self._settings())

    @classmethod
    def of(cls, module: nn.Module) -> Self:
        """The description of a bundled module."""
        names = [name for name, model in MODELS.items() if type(module) is model]
        if not names:
            raise TypeError(f"{type(module).__name__} is not one of jaxtilt.models")
        keys = [field.name for field in dataclasses.fields(cls) if field.name != "name"]
        return cls(name=names[0], **{key: getattr(module, key, None) for key in keys})

    def _settings(self) -> dict[str, Any]:
        return {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in dataclasses.asdict(self).items()
            if key != "name" and value is not None
        }
