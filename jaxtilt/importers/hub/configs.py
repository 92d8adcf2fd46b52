"""The module that a timm or Transformers config describes, with those libraries' defaults."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from flax import linen as nn

from jaxtilt.importers.hub.framings import processor_framing, processor_kind, timm_framing
from jaxtilt.importers.hub.resnet import ARCHITECTURES, ResNet
from jaxtilt.importers.hub.vit import ViT

Shape = tuple[int, int, int]

_TIMM_PIXELS = {
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "input_size": (3, 224, 224),
}
_RESNET_CONFIG = {
    "depths": (3, 4, 6, 3),
    "layer_type": "bottleneck",
    "num_channels": 3,
    "num_labels": 2,
}
# Any other value of these would change the network, but not the shapes of its weights.
_RESNET_FIXED = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
_VIT_CONFIG = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "image_size": 224,
    "patch_size": 16,
    "num_channels": 3,
    "qkv_bias": True,
    "num_labels": 2,
}
_PROCESSOR_PIXELS = {
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
# Settings of other models' processors, which shift the pixels or swap their channels.
_OTHER_STEPS = ("rescale_offset", "include_top", "do_flip_channel_order")


def describe(name: str, read: Callable[[str], Any]) -> tuple[nn.Module, Shape]:
    """The module and the shape of its images. `read` returns a JSON file of the model's."""
    config = read("config.json")
    if config.get("architecture") in ARCHITECTURES:
        return _timm_resnet(name, config)
    if config.get("architectures") == ["ViTForImageClassification"]:
        return _vit(name, _filled(config, _VIT_CONFIG), read("preprocessor_config.json"))
    if config.get("architectures") == ["ResNetForImageClassification"]:
        return _resnet(name, _filled(config, _RESNET_CONFIG), read("preprocessor_config.json"))
    raise ValueError(
        f"{name} is none of the supported architectures: timm's {', '.join(ARCHITECTURES)}, and "
        "Transformers' ResNetForImageClassification and ViTForImageClassification"
    )


def _timm_resnet(name: str, config: dict[str, Any]) -> tuple[nn.Module, Shape]:
    # Early configs have the settings for pixels at their top level.
    pixels = _filled(config.get("pretrained_cfg", config), _TIMM_PIXELS)
    _require(name, "model_args", config.get("model_args") or None, None)
    _require(name, "global_pool", config.get("global_pool", "avg"), "avg")
    channels, height, width = pixels["input_size"]
    classes = config.get("num_classes", pixels.get("num_classes", 1000))
    blocks, bottleneck = ARCHITECTURES[config["architecture"]]
    resnet = ResNet(
        classes,
        blocks,
        block="bottleneck" if bottleneck else "basic",
        mean=_per_channel(name, "mean", pixels["mean"], channels),
        deviation=_per_channel(name, "std", pixels["std"], channels),
        class_names=_names(config.get("label_names") or config.get("labels") or (), classes),
        framing=timm_framing(pixels, (height, width)),
    )
    return resnet, (height, width, channels)


def _resnet(
    name: str, config: dict[str, Any], processor: dict[str, Any]
) -> tuple[nn.Module, Shape]:
    for key, supported in _RESNET_FIXED.items():
        _require(name, key, config.get(key, supported), supported)
    mean, deviation = _normalisation(name, processor, config["num_channels"])
    classes = len(config.get("id2label") or range(config["num_labels"]))
    framing = processor_framing(processor, None)
    resnet = ResNet(
        classes,
        blocks=tuple(config["depths"]),
        block=config["layer_type"],
        mean=mean,
        deviation=deviation,
        class_names=_names(config.get("id2label") or (), classes),
        framing=framing,
    )
    return resnet, (*framing.size, config["num_channels"])


def _vit(name: str, config: dict[str, Any], processor: dict[str, Any]) -> tuple[nn.Module, Shape]:
    _require(name, "hidden_act", config["hidden_act"], "gelu")
    channels = config["num_channels"]
    mean, deviation = _normalisation(name, processor, channels)
    height, width = np.broadcast_to(config["image_size"], 2).tolist()
    patch, patch_width = np.broadcast_to(config["patch_size"], 2).tolist()
    _require(name, "a patch width of", patch_width, patch)
    classes = len(config.get("id2label") or range(config["num_labels"]))
    vit = ViT(
        classes=classes,
        patch=patch,
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        hidden=config["intermediate_size"],
        epsilon=config["layer_norm_eps"],
        mean=mean,
        deviation=deviation,
        class_names=_names(config.get("id2label") or (), classes),
        qkv_bias=config["qkv_bias"],
        size=(height, width),
        framing=processor_framing(processor, (height, width)),
    )
    return vit, (height, width, channels)


def _normalisation(name: str, processor: dict[str, Any], channels: int) -> list[tuple[float, ...]]:
    """The mean and the deviation that a Transformers processor applies, for pixels in [0, 1]."""
    for step in _OTHER_STEPS:
        _require(name, step, bool(processor.get(step)), False)
    kind = processor_kind(processor)
    stated = processor.get("image_mean") is not None and processor.get("image_std") is not None
    if kind and not kind.startswith("ViT") and not stated and processor.get("do_normalize", True):
        raise ValueError(f"{name} leaves image_mean or image_std to {kind}; add them to its config")
    pixels = _filled(processor, _PROCESSOR_PIXELS)
    if not pixels["do_normalize"]:
        pixels |= {"image_mean": 0.0, "image_std": 1.0}
    # The processor rescales values from 0 to 255, so this is what it makes of white.
    white = 255 * (pixels["rescale_factor"] if pixels["do_rescale"] else 1)
    return [
        _per_channel(name, key, np.divide(pixels[key], white), channels)
        for key in ("image_mean", "image_std")
    ]


def _filled(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {**defaults, **{key: value for key, value in settings.items() if value is not None}}


def _require(name: str, key: str, value: Any, supported: Any) -> None:
    if value != supported:
        raise ValueError(f"{name} has {key} {value!r}, and only {supported!r} is supported")


def _per_channel(name: str, key: str, values: Any, channels: int) -> tuple[float, ...]:
    if np.size(values) not in (1, channels):
        raise ValueError(f"{name} has {np.size(values)} values of {key} for {channels} channels")
    return tuple(np.broadcast_to(np.ravel(values), channels).tolist())


def _names(labels: Mapping[str, Any] | Sequence[Any], count: int) -> tuple[str, ...]:
    """Class names in the order of the outputs. LABEL_0 and so on are no names."""
    by_label = labels if isinstance(labels, Mapping) else dict(enumerate(labels))
    names = {int(label): str(name) for label, name in by_label.items()}
    # A binary model's one logit stands for two classes.
    if count == 1 or all(re.fullmatch(r"LABEL_\d+", name) for name in names.values()):
        return ()
    return tuple(names.get(label, str(label)) for label in range(count))
