"""What a file takes as its input, and the nodes that make that from channels-last images."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtilt.importers.onnx.graph import Graph, Node, Shape
from jaxtilt.importers.onnx.reading import element_type

if TYPE_CHECKING:
    import onnx

PIXELS = "jaxtilt::pixels"
LEVELS = 255
# For a file that leaves the size of its images open: ImageNet, CIFAR, MNIST and other usual sides.
USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384)
CHANNELS_LAST_PRODUCERS = ("tf2onnx", "keras2onnx", "keras", "tflite2onnx", "jax2onnx")

PerChannel = float | Sequence[float] | np.ndarray | None


class Preprocessing(NamedTuple):
    """What a user says to do to images before a model: reverse the channels, then normalise."""

    mean: PerChannel = None
    std: PerChannel = None
    bgr: bool = False


class InputSettings(NamedTuple):
    """How an imported network is given its images.

    Attributes:
        mean, std, bgr: its `Preprocessing`.
        channels_first: for a flat input of colour images, whether it runs channel by channel.
            None where the source leaves no doubt.
        eight_bit: whether the source takes integers, to which no normalisation applies.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    channels_first: bool | None = None
    eight_bit: bool = False


class InputFormat(NamedTuple):
    """How a file wants its images.

    Attributes:
        image_shape: rows, columns and channels.
        batch: how many images it takes at once; 1 if that is open.
        channels_first: whether an image's values run channel by channel.
        shape: the shape of its input.
        dtype: the type of its input. Integers run from 0 to 255.
        any_size: whether it leaves the rows and columns open.
    """

    image_shape: Shape
    batch: int
    channels_first: bool
    shape: Shape
    dtype: np.dtype
    any_size: bool = False

    @property
    def is_flat_colour(self) -> bool:
        """Whether the shape of the input leaves the order of its channels and pixels open."""
        return self.image_shape[2] > 1 and _is_flat((1, *self.shape[self.batch > 1 :]))


def checked_shape(image_shape: Sequence[int]) -> Shape:
    """Rows, columns and channels. Grey images may leave out the last."""
    shape = tuple(image_shape)
    whole = all(isinstance(size, int | np.integer) and size > 0 for size in shape)
    if len(shape) not in (2, 3) or not whole:
        raise ValueError(f"image_shape must be (rows, columns, channels), not {image_shape}")
    return (*map(int, shape), 1)[:3]


def square_shape(count: int) -> Shape:
    """The shape of a square image, grey or in colour, with so many values; empty if none has."""
    squares = ((math.isqrt(count // n), math.isqrt(count // n), n) for n in (1, 3))
    return next((shape for shape in squares if math.prod(shape) == count), ())


def input_formats(
    proto: "onnx.ModelProto", graph: Graph, image_shape: Shape | None, channels_first: bool | None
) -> list[InputFormat]:
    """The format that the file declares or, where it leaves sizes open, the usual ones."""
    declared = next(each for each in proto.graph.input if each.name == graph.input).type.tensor_type
    dtype = element_type(declared.elem_type)
    sizes = [max(dim.dim_value, 0) for dim in declared.shape.dim] or [0] * 4
    one_colour_image = len(sizes) == 3 and 3 in (sizes[0], sizes[2]) and min(sizes[:2]) > 1
    spatial = [1, *sizes] if one_colour_image else sizes
    if len(spatial) == 4 and not _is_flat(spatial):
        first = _has_channels_first(spatial, graph) if channels_first is None else channels_first
        declared_shape = (*spatial[2:], spatial[1]) if first else tuple(spatial[1:])
        batch, formats = spatial[0] or 1, []
        for shape in _fitting(declared_shape, image_shape, sizes):
            stored = (batch, shape[2], *shape[:2]) if first else (batch, *shape)
            any_size = len(sizes) == 4 and not all(declared_shape)
            formats.append(InputFormat(shape, batch, first, stored[-len(sizes) :], dtype, any_size))
        return formats
    return [_reshaped_format(proto, graph, sizes, dtype, image_shape, channels_first)]


def taking_pixels(graph: Graph, form: InputFormat, before: Preprocessing) -> Graph:
    """The graph behind nodes that normalise and rearrange channels-last images."""
    nodes, constants = _input_nodes(form, before, graph.input)
    constants = {**graph.constants, **constants}
    return Graph((*nodes, *graph.nodes), constants, PIXELS, graph.output, graph.opset)


def _input_nodes(
    form: InputFormat, before: Preprocessing, target: str
) -> tuple[list[Node], dict[str, np.ndarray]]:
    """Nodes from `PIXELS` to the file's input `target`, and their constants."""
    operands = preprocessing_operands(before, form.image_shape[2])
    if np.issubdtype(form.dtype, np.integer):
        if {"Sub", "Div"} & set(operands):
            raise ValueError("it takes 8-bit images, so mean and std do not apply")
        operands["Mul"] = np.array(LEVELS, np.float32)
    nodes, constants, last = [], {}, PIXELS
    for op, operand in operands.items():
        constants[f"{PIXELS}/{op}/operand"] = operand
        attributes = {"axis": 3} if op == "Gather" else {}
        nodes.append(Node(op, (last, f"{PIXELS}/{op}/operand"), (f"{PIXELS}/{op}",), attributes))
        last = nodes[-1].output
    axes = (0, 3, 1, 2) if form.channels_first else (0, 1, 2, 3)
    if form.shape == tuple((form.batch, *form.image_shape)[axis] for axis in axes):
        return [*nodes, Node("Transpose", (last,), (target,), {"perm": axes})], constants
    arranged = Node("Transpose", (last,), (f"{PIXELS}/Transpose",), {"perm": axes})
    reshaped = Node("Reshape", arranged.outputs, (target,), {"shape": form.shape})
    return [*nodes, arranged, reshaped], constants


def preprocessing_operands(before: Preprocessing, channels: int) -> dict[str, np.ndarray]:
    """The channels to ``Gather``, and what to ``Sub`` and to ``Div`` by, if asked for."""
    (mean, std, bgr), operands = before, {}
    if bgr:
        if channels != 3:
            raise ValueError(f"bgr is for images with 3 channels, not {channels}")
        operands["Gather"] = np.array([2, 1, 0])
    if mean is not None:
        operands["Sub"] = _per_channel("mean", mean, channels)
    if std is not None:
        operands["Div"] = _per_channel("std", std, channels)
        if not (operands["Div"] > 0).all():
            raise ValueError(f"std must be positive, not {std}")
    return operands


def _per_channel(name: str, value: PerChannel, channels: int) -> np.ndarray:
    try:
        vector = np.asarray(value, np.float32).ravel()
    except (TypeError, ValueError):
        vector = np.empty(0, np.float32)
    if len(vector) not in (1, channels) or not np.isfinite(vector).all():
        raise ValueError(f"{name} needs one number, or {channels}, one per channel, not {value!r}")
    return vector


def _is_flat(sizes: Sequence[int]) -> bool:
    return sum(size != 1 for size in sizes[1:]) <= 1


def _has_channels_first(sizes: Sequence[int], graph: Graph) -> bool:
    """The channels are the shorter axis. Failing that, only channels last need a transposition."""
    second, last = (size or math.inf for size in (sizes[1], sizes[3]))
    if second != last:
        return second < last
    ops = (node.op for node in graph.nodes if node.op in ("Conv", "Transpose"))
    return next(ops, "Conv") == "Conv"


def _fitting(declared: Shape, given: Shape | None, sizes: Sequence[int]) -> list[Shape]:
    """Shapes that have the `declared` sizes, where 0 stands for an open one."""
    if given is None:
        rows, columns, channels = declared
        depths = [channels] if channels else [3, 1]
        usual = ((rows or side, columns or side, n) for n in depths for side in USUAL_SIDES)
        return list(dict.fromkeys(usual))
    if any(size not in (0, wanted) for size, wanted in zip(declared, given, strict=True)):
        raise ValueError(f"image_shape is {given}, but its input has the shape {tuple(sizes)}")
    return [given]


def _reshaped_format(
    proto: "onnx.ModelProto",
    graph: Graph,
    sizes: Sequence[int],
    dtype: np.dtype,
    image_shape: Shape | None,
    channels_first: bool | None,
) -> InputFormat:
    """For flat inputs, and for grey ones without a channel axis."""
    unbatched = len(sizes) == 1 or (sizes[0] > 1 and math.prod(sizes[1:]) == 1)
    batch, one = (1, list(sizes)) if unbatched else (sizes[0] or 1, list(sizes[1:]))
    if len(sizes) > 4 or not all(one):
        raise ValueError(f"its input has the shape {tuple(sizes)}, which is not that of images")
    count = math.prod(one)
    if sum(size > 1 for size in one) == 2:
        found, first = (*one, 1), False
    elif (inner := _inner_shape(graph, count)) is not None:
        first = _has_channels_first(inner, graph)
        found = (*inner[2:], inner[1]) if first else inner[1:]
    else:
        first = proto.producer_name.lower() not in CHANNELS_LAST_PRODUCERS
        found = square_shape(count)
    if not (shape := image_shape or found) or math.prod(shape) != count:
        raise ValueError(f"its input has {count} values; give an image_shape with as many")
    first = first if channels_first is None else channels_first
    return InputFormat(shape, batch, first, tuple(one) if unbatched else (batch, *one), dtype)


def _inner_shape(graph: Graph, count: int) -> Shape | None:
    """The shape of the images into which the graph itself turns a flat input, if it does."""
    for node in graph.nodes:
        if node.op in ("Conv", "Gemm", "MatMul"):
            break
        target = graph.constants.get(node.inputs[-1]) if node.op == "Reshape" else None
        if target is not None and len(target) == 4 and target[1:].prod() == count:
            return None if _is_flat(target.tolist()) else tuple(target.tolist())
    return None
