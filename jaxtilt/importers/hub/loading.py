"""Reading a model's config and safetensors file, and putting PyTorch's weights in Flax's layout."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import linen as nn

from jaxtilt.data.errors import reading
from jaxtilt.data.framing import Framing
from jaxtilt.importers.hub.configs import describe
from jaxtilt.importers.hub.resnet import timm_name
from jaxtilt.store.files import as_array

TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
# Weights that take no part in classifying an image.
_UNUSED = re.compile(r".*\.num_batches_tracked|pooler\..*|embeddings\.mask_token")


class Pretrained(NamedTuple):
    """A module and its variables: ``as_classifier(*pretrained)`` is the classifier."""

    module: nn.Module
    variables: dict[str, Any]

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the outputs, or none if the config does not name them."""
        return self.module.class_names

    @property
    def framing(self) -> Framing:
        """How the config scales and crops a picture, for `jaxtilt.data.load`."""
        return self.module.framing


def load_pretrained(name: str | Path, revision: str | None = None) -> Pretrained:
    """A timm ResNet, or a Transformers ResNet or ViT. It takes RGB images in [0, 1].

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

    def read(file_name: str) -> Any:
        with reading(path := file(file_name)):
            return json.loads(path.read_bytes())

    module, image_shape = describe(str(name), read)
    try:
        tensors = safetensors.deserialize(file("model.safetensors").read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"the model.safetensors of {name} is damaged ({error})") from None
    weights = {timm_name(key).removeprefix("vit."): tensor for key, tensor in tensors}

    def convert(path: Any, wanted: Any) -> jax.Array:
        _, *layer, role = (part.key for part in path)
        key = ".".join([*layer, TORCH_NAMES.get(role, role)])
        value = as_array(**weights.pop(key)) if key in weights else None
        if value is not None and role == "kernel":
            value = value.transpose(*range(2, value.ndim), 1, 0)
        if value is None or value.shape != wanted.shape:
            raise ValueError(f"{name} does not match its config: {key} is missing or misshapen")
        if not jnp.issubdtype(value.dtype, jnp.floating):
            raise ValueError(f"{name} is quantised, which is not supported: {key} is {value.dtype}")
        return jnp.asarray(value, jnp.float32)

    image = jax.ShapeDtypeStruct((1, *image_shape), np.float32)
    variables = jax.tree.map_with_path(
        convert, jax.eval_shape(module.init, jax.random.key(0), image)
    )
    if left := sorted(key for key in weights if not _UNUSED.fullmatch(key)):
        raise ValueError(
            f"{name} does not match its config, which leaves {len(left)} of its weights unused, "
            f"such as {left[0]}"
        )
    return Pretrained(module, variables)
