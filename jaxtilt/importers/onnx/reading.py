"""From an ONNX file to a `Graph`. A file is only ever parsed: nothing in it runs."""

import copy
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtilt.importers.onnx.graph import Branch, Graph, Node

if TYPE_CHECKING:
    import onnx

OLDEST_OPSET = 7  # Before it, broadcasting had other rules.
STANDARD_DOMAINS = ("", "ai.onnx")
TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl")
HOW_TO_EXPORT = (
    "opening it could run code. Load it into your network yourself, and then export that:\n"
    '    net.load_state_dict(torch.load("{path}"))\n'
    '    torch.onnx.export(net.eval(), torch.zeros(1, 3, 32, 32), "net.onnx")  # your image size'
)


class File(NamedTuple):
    """A model with all its weights in memory, and the names of those that lay beside it."""

    proto: "onnx.ModelProto"
    external: frozenset[str] = frozenset()


def read_file(path: Path) -> File:
    """The model at `path`, or an error that says what is wrong with it."""
    import onnx
    from google.protobuf.message import DecodeError

    if path.suffix.lower() in TORCH_SUFFIXES:
        raise ValueError(f"it is a pickle, and {HOW_TO_EXPORT.format(path=path.as_posix())}")
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise ValueError("it is damaged or cut short, or is not an ONNX file") from None
    external = _external_tensors(proto)
    names = frozenset(tensor.name for tensor in external)
    for tensor in external:
        _load_external(tensor, path)
    return File(proto, names)


def in_memory(proto: "onnx.ModelProto") -> File:
    """A copy of a model that the caller holds."""
    if _external_tensors(proto):
        raise ValueError("its weights are in another file; give the model's path")
    return File(copy.deepcopy(proto))


def inlined(file: File) -> File:
    """With the model's own functions written out."""
    from onnx import inliner

    if not file.proto.functions:
        return file
    return file._replace(proto=inliner.inline_local_functions(file.proto))


def read_graph(proto: "onnx.ModelProto", output: str) -> Graph:
    """What `output` needs, with every initializer and ``Constant`` among the constants."""
    constants: dict[str, np.ndarray] = {}
    nodes = read_nodes(proto.graph, constants)
    graph = Graph(nodes, constants, "", output, opset(proto)).rewired({})
    declared = {value.name for value in proto.graph.input} - set(constants)
    known = {"", *constants, *declared}
    for node in graph.nodes:
        if missing := sorted(set(node.inputs) - known):
            raise ValueError(f"it is damaged: nothing makes {missing} before {node.op} reads it")
        known.update(node.outputs)
    inputs = sorted(declared & {name for node in graph.nodes for name in node.inputs})
    if len(inputs) != 1:
        raise ValueError(f"a classifier has one input, its images, but this has {inputs}")
    return dataclasses.replace(graph, input=inputs[0])


def opset(proto: "onnx.ModelProto") -> int:
    """The version of the standard operators."""
    versions = [entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS]
    if not versions:
        raise ValueError("it is damaged or cut short: it names no version of ONNX's operators")
    if versions[0] < OLDEST_OPSET:
        raise ValueError(
            f"it has opset {versions[0]}, and the oldest supported is {OLDEST_OPSET}; "
            "onnx.version_converter can raise it"
        )
    return versions[0]


def stored_tensors(graph: "onnx.GraphProto") -> dict[str, "onnx.TensorProto"]:
    """Initializers, and the tensors of ``Constant`` nodes, by the name of their value."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            found[node.output[0]] = node.attribute[0].t
    return found


def as_array(tensor: "onnx.TensorProto") -> np.ndarray:
    """A tensor's values. All floats become float32."""
    from onnx import numpy_helper

    try:
        array = numpy_helper.to_array(tensor)
    except (TypeError, ValueError, KeyError) as error:
        raise ValueError(f"it is damaged: {tensor.name!r} cannot be read ({error})") from None
    return array.astype(_computed_as(array.dtype), copy=False)


def element_type(code: int) -> np.dtype:
    """NumPy's type for one of ONNX's."""
    from onnx import helper

    if code not in helper.get_all_tensor_dtypes():
        raise ValueError(f"it is damaged: {code} is not a type of tensor")
    return helper.tensor_dtype_to_np_dtype(code)


def _computed_as(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if jnp.issubdtype(dtype, jnp.floating) else dtype


def _external_tensors(proto: "onnx.ModelProto") -> list["onnx.TensorProto"]:
    graphs, tensors = [proto.graph], []
    for graph in graphs:
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        graphs += [attribute.g for attribute in attributes if attribute.HasField("g")]
        tensors += [*graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
    return [tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL]


def _load_external(tensor: "onnx.TensorProto", model: Path) -> None:
    """The weights must lie in the model's folder or, for a linked model, in that of its target."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = (model.parent / location).resolve()
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"its weights point outside the model's folder, to {location!r}")
    if not path.is_file():
        raise ValueError(f"its weights are in {location!r}, which is missing from its folder")
    size = path.stat().st_size
    offset = int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"its weights file {location!r} is damaged or cut short")
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def read_nodes(graph: "onnx.GraphProto", constants: dict[str, np.ndarray]) -> tuple[Node, ...]:
    """The nodes of a graph. Its constants are added to `constants`."""
    constants.update((name, as_array(tensor)) for name, tensor in stored_tensors(graph).items())
    nodes = []
    for node in graph.node:
        if not node.output:
            raise ValueError(f"it is damaged: a {node.op_type} node has no output")
        if node.output[0] in constants:
            continue
        attributes = {each.name: _attribute(each, constants) for each in node.attribute}
        if node.op_type == "Constant" and "sparse_value" not in attributes:
            (value,) = map(np.array, attributes.values())
            constants[node.output[0]] = value.astype(_computed_as(value.dtype))
            continue
        if node.op_type == "ConstantOfShape" and "value" in attributes:
            value = attributes["value"]
            attributes = {"value": value.item(), "dtype": value.dtype.name}
        branches = [value for value in attributes.values() if isinstance(value, Branch)]
        inputs = (*node.input, *(name for branch in branches for name in _captured(branch)))
        domain = "" if node.domain in STANDARD_DOMAINS else f"{node.domain}."
        op = f"{domain}{node.op_type}"
        nodes.append(Node(op, inputs, tuple(node.output), attributes, node.name))
    return tuple(nodes)


def _attribute(attribute: "onnx.AttributeProto", constants: dict[str, np.ndarray]) -> Any:
    from onnx import helper

    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.TENSOR:
        return as_array(value)
    if attribute.type == attribute.GRAPH:
        return Branch(read_nodes(value, constants), tuple(output.name for output in value.output))
    if attribute.type == attribute.STRING:
        return value.decode(errors="replace")
    if attribute.name == "to":
        return _computed_as(element_type(value))
    return tuple(value) if isinstance(value, list) else value


def _captured(branch: Branch) -> list[str]:
    """The values that a branch takes from outside."""
    read = {*branch.outputs, *(name for node in branch.nodes for name in node.inputs)}
    return sorted(read - {name for node in branch.nodes for name in node.outputs})
