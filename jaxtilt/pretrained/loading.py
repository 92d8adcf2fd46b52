"""Reading a model's config and safetensors file, and putting PyTorch's weights in Flax's layout."""

import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import linen as nn

from jaxtilt.pretrained.resnet import ARCHITECTURES, ResNet
from jaxtilt.pretrained.vit import ViT

TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


class Pretrained(NamedTuple):
    """A module and its variables: ``as_classifier(*pretrained)`` is the classifier."""

    module: nn.Module
    variables: dict[str, Any]


def load_pretrained(name: str | Path, revision: str | None = None) -> Pretrained:
    """A timm ResNet or a Transformers ViT, which takes RGB images in [0, 1] and normalises them.

    Args:
        name: a repository on the Hub, such as ``timm/resnet18.a1_in1k`` or
            ``google/vit-base-patch16-224``, or a folder with the same files. Only JSON and
            ``model.safetensors`` are read, so no code from it runs.
        revision: a branch, tag or commit on the Hub.
    """

    def file(file_name: str) -> Path:
        if Path(name).expanduser().is_dir():
            return Path(name).expanduser() / file_name
        if find_spec("huggingface_hub") is None:
            raise ValueError(
                f'{name} is no folder, and the Hub needs the extra: pip install ".[hub]"'
            )
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(str(name), file_name, revision=revision))

    module, side = _module(name, lambda file_name: json.loads(file(file_name).read_bytes()))
    try:
        weights = safetensors.numpy.load_file(file("model.safetensors"))
    except safetensors.SafetensorError as error:
        raise ValueError(f"the model.safetensors of {name} is damaged ({error})") from None
    weights = {key.removeprefix("vit."): value for key, value in weights.items()}

    def convert(path: Any, wanted: Any) -> jax.Array:
        _, *layer, role = (part.key for part in path)
        key = ".".join([*layer, TORCH_NAMES.get(role, role)])
        value = weights.get(key)
        if value is not None and role == "kernel":
            value = value.transpose(*range(2, value.ndim), 1, 0)
        if value is None or value.shape != wanted.shape:
            raise ValueError(f"{name} does not match its config: {key} is missing or misshapen")
        return jnp.asarray(value, jnp.float32)

    image = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
    shapes = jax.eval_shape(module.init, jax.random.key(0), image)
    return Pretrained(module, jax.tree.map_with_path(convert, shapes))


def _module(name: str | Path, read: Callable[[str], Any]) -> tuple[nn.Module, int]:
    """The module that the configs describe, and the side of its images."""
    config = read("config.json")
    if config.get("architecture") in ARCHITECTURES and not config.get("model_args"):
        pixels = config["pretrained_cfg"]
        blocks = ARCHITECTURES[config["architecture"]]
        resnet = ResNet(config["num_classes"], *blocks, tuple(pixels["mean"]), tuple(pixels["std"]))
        return resnet, pixels["input_size"][1]
    if (
        config.get("architectures") == ["ViTForImageClassification"]
        and config["hidden_act"] == "gelu"
    ):
        pixels = read("preprocessor_config.json")
        normalizes = pixels.get("do_normalize", True)
        vit = ViT(
            classes=len(config.get("id2label", range(2))),
            patch=config["patch_size"],
            width=config["hidden_size"],
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            hidden=config["intermediate_size"],
            epsilon=config["layer_norm_eps"],
            mean=tuple(pixels["image_mean"]) if normalizes else (0.0,) * 3,
            deviation=tuple(pixels["image_std"]) if normalizes else (1.0,) * 3,
        )
        return vit, config["image_size"]
    raise ValueError(
        f"{name} is none of the supported architectures: timm's {', '.join(ARCHITECTURES)}, and "
        "Transformers' ViTForImageClassification"
    )
