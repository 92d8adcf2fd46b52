"""Running and exporting a PyTorch module, which is left as it was. This file imports torch."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import onnx
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

OPSET = 18
STANDARD_OUTPUT = 1
MOVING = (torch.movedim, torch.moveaxis, torch.Tensor.movedim, torch.Tensor.moveaxis)
WINDOWED = (functional.avg_pool2d, functional.max_pool2d, functional.conv2d)
NAMES: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}


def scores(net: torch.nn.Module, inputs: np.ndarray) -> np.ndarray:
    """The module's first output, in evaluation mode."""
    with _borrowed(net), torch.no_grad():
        output = net(_tensor(net, inputs))
    while isinstance(output, Mapping | Sequence):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output.detach().cpu().double().numpy()


def export(net: torch.nn.Module, example: np.ndarray) -> onnx.ModelProto:
    """The module as ONNX, with nothing folded, so that its weights keep their names.

    Tracing is several times faster than ``torch.export``, and needs no further package. It is
    tried first with an open batch size, which the file then has too.
    """
    errors = []
    for exporter in (partial(_traced, batch={"images": {0: "batch"}}), _traced, _captured):
        try:
            with _borrowed(net), warnings.catch_warnings(action="ignore"):
                return exporter(net, _tensor(net, example))
        except Exception as error:  # The exporters' errors, and the module's, can be of any class.
            errors.append(error)
    first, last = (str(error).strip().partition("\n")[0] for error in errors[-2:])
    raise ValueError(f"PyTorch cannot export it to ONNX: {first} Nor can torch.export: {last}")


def _traced(
    net: torch.nn.Module, example: torch.Tensor, batch: dict[str, dict[int, str]] | None = None
) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    with _Exportable(), _silenced():
        torch.onnx.export(
            net,
            (example,),
            file,
            dynamo=False,
            opset_version=OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # Or else equal weights would be merged.
            dynamic_axes=batch and batch | {"logits": {0: "batch"}},
            **NAMES,
        )
    proto = onnx.load_model_from_string(file.getvalue())
    del proto.graph.input[1:]
    for node in proto.graph.node:
        if node.op_type == "Dropout":
            del node.input[2:]  # Its training mode.
    return proto


def _captured(net: torch.nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(
        net, (example,), dynamo=True, optimize=False, verbose=False, **NAMES
    )
    assert program is not None
    return program.model_proto


class _Exportable(TorchFunctionMode):
    """Keeps dropout in the trace, and puts pooling in the forms that ONNX has."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is functional.dropout:
            keywords = keywords | {"training": True, "inplace": False}
        elif function is functional.adaptive_avg_pool2d:
            function = _adaptive_average
        elif function in MOVING:  # The exporter gets negative axes wrong.
            x, *axes = arguments
            arguments = (x, *jax.tree.map(lambda axis: axis % x.ndim, axes))
        elif function in WINDOWED:
            arguments, keywords = jax.tree.map(_as_number, (arguments, keywords))
        return function(*arguments, **keywords)


def _as_number(value: object) -> object:
    """In a trace, ``x.size(3)`` is a tensor, but ONNX needs a window's sizes as numbers."""
    if isinstance(value, torch.Size):
        return [int(size) for size in value]
    return int(value) if isinstance(value, torch.Tensor) and not value.ndim else value


def _adaptive_average(x: torch.Tensor, output_size: int | Sequence[int | None]) -> torch.Tensor:
    old = [int(size) for size in x.shape[-2:]]
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * 2
    new = [int(size or same) for size, same in zip(wanted, old, strict=True)]
    if new == [1, 1]:
        return functional.adaptive_avg_pool2d(x, 1)
    if not np.mod(old, new).any():
        return functional.avg_pool2d(x, np.floor_divide(old, new).tolist())
    rows, columns = (x.new_tensor(_bins(*sizes)) for sizes in zip(old, new, strict=True))
    return rows @ x @ columns.t()


def _bins(old: int, new: int) -> list[list[float]]:
    """The share of each old place in each new one."""
    edges, places = np.arange(new + 1)[:, None] * old / new, np.arange(old)
    inside = (np.floor(edges[:-1]) <= places) & (places < np.ceil(edges[1:]))
    return (inside / inside.sum(1, keepdims=True)).tolist()


def _tensor(net: torch.nn.Module, x: np.ndarray) -> torch.Tensor:
    """On the module's device, and with its type of float."""
    floats = (each for each in (*net.parameters(), *net.buffers()) if each.is_floating_point())
    return torch.tensor(np.ascontiguousarray(x)).to(next(floats, torch.zeros(())))


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """When tracing fails, PyTorch's C++ prints the whole graph, and has no switch for that."""
    sys.stdout.flush()
    saved, nowhere = os.dup(STANDARD_OUTPUT), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, STANDARD_OUTPUT)
    try:
        yield
    finally:
        os.dup2(saved, STANDARD_OUTPUT)
        os.close(saved)
        os.close(nowhere)


@contextlib.contextmanager
def _borrowed(net: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode. Modes, attributes, buffers and random states are put back afterwards."""
    attributes = [(each, each.training, dict(vars(each))) for each in net.modules()]
    buffers = [
        (each, name, buffer, buffer.clone())
        for each in net.modules()
        for name, buffer in each.named_buffers(recurse=False)
    ]
    gpus = {each.device for each in net.parameters() if each.is_cuda}
    try:
        with torch.random.fork_rng(gpus):
            net.eval()
            yield
    finally:
        for each, training, saved in attributes:
            vars(each).clear()
            vars(each).update(saved)
            if each.training != training:  # TorchScript keeps it elsewhere.
                each.training = training
        for each, name, buffer, values in buffers:
            if getattr(each, name) is not buffer:
                setattr(each, name, buffer)
            if not torch.equal(buffer, values):
                buffer.data.copy_(values)
