"""From a PyTorch module to a Linen module with its variables, and back to a ``state_dict``."""

import copy
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtilt.importers.imported import Imported, check_agreement, check_images, preprocessed
from jaxtilt.importers.onnx.graph import Shape
from jaxtilt.importers.onnx.importing import convert
from jaxtilt.importers.onnx.inputs import PerChannel, Preprocessing, checked_shape
from jaxtilt.importers.onnx.reading import File
from jaxtilt.importers.onnx.writing import Origin, changes
from jaxtilt.importers.reuse import reused

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, repr=False)
class TorchOrigin(Origin):
    """Also the module's ``state_dict`` as it was, and what its keys have before a weight's name."""

    state: dict[str, "torch.Tensor"]
    prefix: str


def is_torch_module(model: object) -> bool:
    """Whether `model` is a ``torch.nn.Module``, without importing PyTorch."""
    return isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ()))


def import_torch(
    net: "torch.nn.Module",
    image_shape: Sequence[int],
    *,
    mean: PerChannel = None,
    std: PerChannel = None,
    bgr: bool = False,
) -> Imported:
    """A module that takes channels-first images, checked against its own output.

    The module is left as it was. While it stays unchanged, a repeated call converts nothing.

    Args:
        net: the module, in any mode and on any device.
        image_shape: rows, columns and channels.
        mean, std: the module gets ``(images - mean) / std``. One number, or one for each channel.
        bgr: whether the channels are reversed before that.
    """
    try:
        return reused(_import, net, checked_shape(image_shape), Preprocessing(mean, std, bgr))
    except ValueError as error:
        raise ValueError(f"cannot import {type(net).__name__}: {error}") from error


def state_dict(origin: Origin | None, variables: Mapping[str, Any]) -> dict[str, "torch.Tensor"]:
    """These variables for ``load_state_dict`` of the class that the model came from."""
    if not isinstance(origin, TorchOrigin):
        raise TypeError("only a model that was imported from PyTorch has a state_dict")
    import torch

    changed, unshared = changes(origin, variables)
    if unshared:
        raise ValueError(
            f"the module uses {unshared[0][0].tensor!r} in several places, and the variables now "
            "differ between them; save the model as ONNX instead"
        )
    state = copy.deepcopy(origin.state)
    for name, value in changed.items():
        if origin.prefix + name not in state:
            raise ValueError(f"{name!r} has changed, but is not in the module's state_dict")
        state[origin.prefix + name].copy_(
            torch.tensor(np.ascontiguousarray(value).reshape(value.shape))
        )
    return state


def _import(net: "torch.nn.Module", shape: Shape, before: Preprocessing) -> Imported:
    import torch

    from jaxtilt.importers.pytorch.exporting import export

    is_parallel = isinstance(net, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel)
    inner = net.get_submodule("module") if is_parallel else net
    inputs, expected = _reference(inner, preprocessed(check_images(shape), before))
    parameters = {name for name, _ in inner.named_parameters(remove_duplicate=False)}
    file = File(export(inner, inputs[:1]))
    imported, _ = convert(file, before, shape, True, parameters)
    check_agreement(imported, expected, "PyTorch")
    origin = TorchOrigin(
        **vars(imported.origin), state=_snapshot(net), prefix="module." if is_parallel else ""
    )
    return dataclasses.replace(imported, origin=origin)


def _reference(net: "torch.nn.Module", images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The images as the module takes them, channels first or else flat, and its scores."""
    from jaxtilt.importers.pytorch.exporting import scores

    planes, errors = images.transpose(0, 3, 1, 2), []
    for inputs in (planes, planes.reshape(len(planes), -1)):
        try:
            return inputs, scores(net, inputs)
        except (RuntimeError, ValueError, AssertionError) as error:
            errors.append(error)
    raise ValueError(
        f"it fails on images with (rows, columns, channels) = {images.shape[1:]}: {errors[0]}"
    ) from errors[0]


def _snapshot(net: "torch.nn.Module") -> dict[str, "torch.Tensor"]:
    """A copy of the ``state_dict`` on the CPU, in which tied weights are still one tensor."""
    import torch

    state = net.state_dict(keep_vars=True)
    tensors = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    copies = {id(value): value.detach().to("cpu", copy=True) for value in tensors.values()}
    state.update({name: copies[id(value)] for name, value in tensors.items()})
    return state
