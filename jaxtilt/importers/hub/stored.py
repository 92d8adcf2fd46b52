"""A pretrained module as JSON, so that a changed copy of the model opens without the Hub."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxtilt.data.framing import Framing
from jaxtilt.importers.hub.resnet import ResNet
from jaxtilt.importers.hub.vit import ViT

_MODULES: dict[str, type[ResNet | ViT]] = {"resnet": ResNet, "vit": ViT}
_LINEN_FIELDS = ("parent", "name")


def description(module: object) -> dict[str, Any] | None:
    """The kind and the settings of a pretrained module, or None for any other."""
    for kind, module_type in _MODULES.items():
        if type(module) is module_type:
            fields = [field.name for field in dataclasses.fields(module_type)]
            settings = {name: getattr(module, name) for name in fields if name not in _LINEN_FIELDS}
            if settings["framing"] is not None:
                settings["framing"] = dataclasses.asdict(settings["framing"])
            return {"kind": kind, "settings": settings}
    return None


def rebuilt(described: Mapping[str, Any]) -> ResNet | ViT:
    """The module of a `description`."""
    if described.get("kind") not in _MODULES:
        raise ValueError(f"its architecture, {described.get('kind')!r}, needs a newer jaxtilt")
    settings: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in described.get("settings", {}).items()
    }
    if settings.get("framing") is not None:
        settings["framing"] = Framing(**settings["framing"])
    return _MODULES[described["kind"]](**settings)
