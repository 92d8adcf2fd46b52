"""Models trained by others, as JAX classifiers and as their PyTorch twins.

Three read an ``.npz`` of weights in PyTorch's names and layouts:

- ``cifar10_resnet20.npz``: akamaster/pytorch_resnet_cifar10 (BSD-2)
- ``mnist_lenet5.npz`` and ``mnist_lenet5_robust.npz``: BorealisAI/advertorch (LGPL-3)

Their JAX side uses plain ``lax`` convolutions, as a user's own model would. The fourth,
``photos_resnet18``, needs no file: it is timm's ImageNet ResNet-18, from the Hub.

Any ONNX file is imported by jaxtilt on one side, and converted by onnx2torch on the other. Those of
other people are ``mnist_cnn_a_robust.onnx`` and ``cifar10_cnn_a_robust.onnx``, from
Verified-Intelligence/alpha-beta-CROWN (BSD-3), and akamaster's ``cifar10_resnet32.onnx``.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax.tree_util import Partial

import jaxtilt as jt

RESNET18 = "timm/resnet18.a1_in1k"
CONVERTED_OPSET = 17
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def blocks(groups: int, each: int) -> list[tuple[str, int]]:
    """A ResNet's blocks, with their strides."""
    places = np.ndindex(groups, each)
    return [(f"layer{g + 1}.{block}", 2 if g and not block else 1) for g, block in places]


def jax_classifier(path: str | Path) -> Any:
    """Float images, channels last, to logits."""
    if Path(path).stem == "photos_resnet18":
        return jt.as_classifier(*jt.load_pretrained(RESNET18))
    if (file := Path(path).with_suffix(".onnx")).exists():
        return jt.load_model(file)
    weights = {
        name: jnp.asarray(value.transpose(2, 3, 1, 0) if value.ndim == 4 else value)
        for name, value in np.load(path).items()
    }
    return Partial(_resnet if "bn1.weight" in weights else _lenet, weights)


def torch_classifier(path: str | Path, device: str = "cpu") -> Callable[[Any], Any]:
    """Float images, channels first, to logits."""
    import torch

    if (file := Path(path).with_suffix(".onnx")).exists():
        return _converted(file, device)
    if Path(path).stem == "photos_resnet18":
        from huggingface_hub import hf_hub_download

        arrays = safetensors.numpy.load_file(hf_hub_download(RESNET18, "model.safetensors"))
    else:
        arrays = np.load(path)
    weights = {name: torch.tensor(value, device=device) for name, value in arrays.items()}
    # With kernels in this layout every activation has it too, which is the faster one.
    for name in [name for name, value in weights.items() if value.ndim == 4]:
        weights[name] = weights[name].to(memory_format=torch.channels_last)
    if "bn1.weight" not in weights:
        return partial(_torch_lenet, weights)
    for name, value in (("mean", MEAN), ("deviation", DEVIATION)):
        weights[name] = torch.tensor(value, device=device).view(3, 1, 1)
    return partial(_torch_resnet, weights)


def _conv(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(1, 1), (1, 1)], dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _lenet(w: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    for name in ("conv1", "conv2"):
        x = jax.nn.relu(_conv(x, w[f"{name}.weight"]) + w[f"{name}.bias"])
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    x = jax.nn.relu(x @ w["linear1.weight"].T + w["linear1.bias"])
    return x @ w["linear2.weight"].T + w["linear2.bias"]


def _resnet(w: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    def unit(x: jax.Array, prefix: str, index: int, stride: int = 1) -> jax.Array:
        norm = f"{prefix}bn{index}"
        scale = w[f"{norm}.weight"] * jax.lax.rsqrt(w[f"{norm}.running_var"] + 1e-5)
        x = _conv(x, w[f"{prefix}conv{index}.weight"], stride)
        return (x - w[f"{norm}.running_mean"]) * scale + w[f"{norm}.bias"]

    x = jax.nn.relu(unit((x - MEAN) / DEVIATION, "", 1))
    for name, stride in blocks(3, 3):
        y = unit(jax.nn.relu(unit(x, f"{name}.", 1, stride)), f"{name}.", 2)
        if stride == 2:
            pad = y.shape[-1] // 4
            x = jnp.pad(x[:, ::2, ::2], [(0, 0), (0, 0), (0, 0), (pad, pad)])
        x = jax.nn.relu(x + y)
    return x.mean((1, 2)) @ w["linear.weight"].T + w["linear.bias"]


def _converted(file: Path, device: str) -> Callable[[Any], Any]:
    import onnx
    import onnx2torch
    import torch

    graph = onnx.version_converter.convert_version(onnx.load(file), CONVERTED_OPSET)
    module = onnx2torch.convert(graph).eval().requires_grad_(False)
    return module.to(device, memory_format=torch.channels_last)


def _torch_lenet(w: dict[str, Any], x: Any) -> Any:
    from torch.nn import functional

    for name in ("conv1", "conv2"):
        x = functional.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"], padding=1)
        x = functional.max_pool2d(x.relu(), 2)
    x = functional.linear(x.flatten(1), w["linear1.weight"], w["linear1.bias"]).relu()
    return functional.linear(x, w["linear2.weight"], w["linear2.bias"])


def _torch_resnet(w: dict[str, Any], x: Any) -> Any:
    from torch.nn import functional

    def unit(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        kernel = w[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[2] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    imagenet = "fc.weight" in w
    x = unit((x - w["mean"]) / w["deviation"], "conv1", "bn1", 2 if imagenet else 1).relu()
    x = functional.max_pool2d(x, 3, 2, 1) if imagenet else x
    for name, stride in blocks(4, 2) if imagenet else blocks(3, 3):
        y = unit(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        y = unit(y, f"{name}.conv2", f"{name}.bn2")
        if stride == 2 and imagenet:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        elif stride == 2:
            pad = y.shape[1] // 4
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, pad, pad))
        x = (x + y).relu()
    head = "fc" if imagenet else "linear"
    return functional.linear(x.mean((2, 3)), w[f"{head}.weight"], w[f"{head}.bias"])
