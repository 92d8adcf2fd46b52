"""From changed variables back to the file that a model came from."""

import copy
import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from flax import traverse_util

from jaxtilt.importers.onnx.reading import File, as_array, element_type, stored_tensors
from jaxtilt.importers.onnx.weights import Bindings, Weight, flax_values, kernel_beside, undone
from jaxtilt.store.files import write_atomically

if TYPE_CHECKING:
    import onnx

# Before this version of the format, every weight is also listed as an input.
IR_WITHOUT_WEIGHT_INPUTS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """A model's file, how its variables follow from that, and the tensors that stay fixed."""

    file: File
    bindings: Bindings
    fixed: frozenset[str]

    @property
    def half_precision(self) -> bool:
        """Whether the source has 16-bit floats."""
        tensors = stored_tensors(self.file.proto.graph).values()
        return any(each.data_type in (each.FLOAT16, each.BFLOAT16) for each in tensors)


class Changes(NamedTuple):
    """New values for stored tensors, and for the places that can no longer share one."""

    tensors: dict[str, np.ndarray]
    unshared: list[tuple[Weight, np.ndarray]]


def write_onnx(origin: Origin, variables: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the original file with these variables in it, whole or not at all.

    Its inputs and outputs stay as they were, so `mean` and `std` are not part of it. Weights that
    lay beside it go into a new file beside `path`. That is named after its content, so that it
    never replaces weights that an existing model needs.
    """
    proto, path = with_variables(origin, variables), Path(path).expanduser()
    outside = [
        tensor
        for tensor in stored_tensors(proto.graph).values()
        if tensor.name in origin.file.external and tensor.HasField("raw_data")
    ]
    if outside:
        _move_outside(outside, path)
    write_atomically(path, proto.SerializeToString())


def with_variables(origin: Origin, variables: Mapping[str, Any]) -> "onnx.ModelProto":
    """A copy of the original model with these variables. Unchanged weights keep their bits."""
    from onnx import helper

    proto = copy.deepcopy(origin.file.proto)
    tensors, (changed, unshared) = stored_tensors(proto.graph), changes(origin, variables)
    for name, value in changed.items():
        tensors[name].CopyFrom(_tensor(tensors[name].name, value, tensors[name].data_type))
    nodes = {node.output[0]: node for node in proto.graph.node}
    for weight, value in unshared:
        output, slot = weight.reader
        name = f"{weight.name}/{output}/{slot}"
        code = _type_read(nodes[output].input[slot], nodes, tensors)
        proto.graph.initializer.append(_tensor(name, value, code))
        nodes[output].input[slot] = name
        if proto.ir_version < IR_WITHOUT_WEIGHT_INPUTS:
            proto.graph.input.append(helper.make_tensor_value_info(name, code, value.shape))
    return proto


def changes(origin: Origin, variables: Mapping[str, Any]) -> Changes:
    """What the file needs in order to have these variables."""
    stored = stored_tensors(origin.file.proto.graph)
    names = {weight.tensor for weights in origin.bindings.values() for weight in weights}
    original = {name: as_array(stored[name]) for name in names}
    old, new = flax_values(origin.bindings, original), traverse_util.flatten_dict(dict(variables))
    for path, before in old.items():
        if path not in new or np.shape(new[path]) != before.shape:
            raise ValueError(f"the variables need {'/'.join(path)}, of shape {before.shape}")
    changed = {path for path in old if not np.array_equal(old[path], new[path])}

    wishes: dict[str, list[tuple[Weight, np.ndarray | None]]] = defaultdict(list)
    for path, weights in origin.bindings.items():
        shift = weights[0].shift
        value: np.ndarray | None = None
        if path in changed or (shift is not None and kernel_beside(path) in changed):
            value = np.asarray(new[path], np.float64)
            value = value if shift is None else value - shift @ np.asarray(new[kernel_beside(path)])
        for weight in weights:
            read = None if value is None else undone(weight.to_flax, value)
            wishes[weight.tensor].append((weight, read))

    result = Changes({}, [])
    for name, wished in wishes.items():
        edits = [(weight, read) for weight, read in wished if read is not None]
        if len(edits) == len(wished) and name not in origin.fixed:
            first = result.tensors[name] = undone(edits[0][0].in_file, edits[0][1])
            edits = [(w, x) for w, x in edits if not np.array_equal(undone(w.in_file, x), first)]
        result.unshared.extend(edits)
    return result


def _type_read(
    name: str, nodes: Mapping[str, "onnx.NodeProto"], tensors: Mapping[str, "onnx.TensorProto"]
) -> int:
    """The type of a weight after the nodes that rearrange or cast it."""
    while name not in tensors:
        if casts := [each.i for each in nodes[name].attribute if each.name == "to"]:
            return casts[0]
        name = nodes[name].input[0]
    return tensors[name].data_type


def _tensor(name: str, value: np.ndarray, code: int) -> "onnx.TensorProto":
    from onnx import numpy_helper

    with np.errstate(over="ignore"):
        stored = value.astype(element_type(code))
    if not np.isfinite(stored).all():
        raise ValueError(f"{name!r} has values that are NaN, or too large for {stored.dtype}")
    return numpy_helper.from_array(stored, name)


def _move_outside(tensors: list["onnx.TensorProto"], model: Path) -> None:
    from onnx import external_data_helper

    parts = [tensor.raw_data for tensor in tensors]
    content, offset = b"".join(parts), 0
    location = f"{model.name}.{hashlib.sha256(content).hexdigest()[:8]}.data"
    write_atomically(model.with_name(location), content)
    for tensor, part in zip(tensors, parts, strict=True):
        external_data_helper.set_external_data(tensor, location, offset, len(part))
        tensor.ClearField("raw_data")
        offset += len(part)
