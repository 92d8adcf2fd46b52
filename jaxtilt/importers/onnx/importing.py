"""From an ONNX file to a Linen module with its variables."""

import importlib.util
import logging
import math
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from jaxtilt.importers.imported import Imported, check_agreement, check_images
from jaxtilt.importers.onnx import reading
from jaxtilt.importers.onnx.binding import bind
from jaxtilt.importers.onnx.graph import Graph
from jaxtilt.importers.onnx.inputs import (
    InputFormat,
    InputSettings,
    PerChannel,
    Preprocessing,
    checked_shape,
    input_formats,
    preprocessing_operands,
    taking_pixels,
)
from jaxtilt.importers.onnx.module import INPUT_OFFSETS, ImportedNet
from jaxtilt.importers.onnx.operators.table import check_supported
from jaxtilt.importers.onnx.outputs import giving_logits, scores_name
from jaxtilt.importers.onnx.running import run
from jaxtilt.importers.onnx.tracing import Trace, trace
from jaxtilt.importers.onnx.weights import flax_values
from jaxtilt.importers.onnx.writing import Origin

if TYPE_CHECKING:
    import onnx

ONLY_FATAL = 4  # onnxruntime's level of logging.

_logger = logging.getLogger(__name__)


def import_onnx(
    source: "str | os.PathLike[str] | onnx.ModelProto",
    *,
    mean: PerChannel = None,
    std: PerChannel = None,
    bgr: bool = False,
    image_shape: Sequence[int] | None = None,
    channels_first: bool | None = None,
) -> Imported:
    """The classifier in an ONNX file, checked against onnxruntime if that is installed.

    Args:
        source: a path, or a model in memory.
        mean, std: the file gets ``(images - mean) / std``. One number, or one for each channel.
        bgr: whether the channels are reversed before that.
        image_shape: rows, columns and channels, where the file leaves them open.
        channels_first: whether the file takes an image channel by channel. Only a flat input of
            colour images does not show this: by default it does, unless TensorFlow wrote it.
    """
    is_path = isinstance(source, str | os.PathLike)
    try:
        if isinstance(source, str | os.PathLike):
            file = reading.read_file(Path(source).expanduser())
        else:
            file = reading.in_memory(source)
        imported, feed = convert(file, Preprocessing(mean, std, bgr), image_shape, channels_first)
        _check_against_runtime(imported, feed)
    except ValueError as error:
        raise ValueError(f"cannot import {source if is_path else 'the model'}: {error}") from error
    return imported


class Feed(NamedTuple):
    """The nodes from images to a file's own input, and that input's format."""

    graph: Graph
    form: InputFormat


def convert(
    file: reading.File,
    before: Preprocessing,
    image_shape: Sequence[int] | None,
    channels_first: bool | None,
    parameters: Collection[str] | None = None,
) -> tuple[Imported, Feed]:
    """`import_onnx` without the check. `parameters` names what is trained, if the source tells."""
    file = reading.inlined(file)
    stored = reading.read_graph(file.proto, scores_name(file.proto))
    check_supported(stored.nodes)
    stored, activations = giving_logits(stored)
    shape = None if image_shape is None else checked_shape(image_shape)
    forms = input_formats(file.proto, stored, shape, channels_first)
    form, graph, traced = _first_that_runs(stored, forms, before)
    class_count = _class_count(traced, graph.output, form.batch)

    initializers = {tensor.name for tensor in file.proto.graph.initializer}
    bound = bind(graph, traced, initializers, parameters)
    values = flax_values(bound.bindings, graph.constants)
    for node in bound.graph.nodes:
        if node.op == "Layer" and "offset" in node.attributes:
            values[INPUT_OFFSETS, node.name] = np.array(node.attributes["offset"], np.float32)
    arrays = jax.device_put({path: np.asarray(value, order="C") for path, value in values.items()})
    imported = Imported(
        module=ImportedNet(
            graph=bound.graph,
            parameters=bound.parameters,
            image_shape=form.image_shape,
            any_size=form.any_size,
            group=form.batch,
            settings=_settings(form, before, is_file=parameters is None),
        ),
        variables={"params": {}} | traverse_util.unflatten_dict(arrays),
        layers=bound.layers,
        image_shape=form.image_shape,
        class_count=class_count,
        origin=Origin(file, bound.bindings, frozenset(bound.graph.constants)),
        activations=activations,
    )
    return imported, Feed(graph.rewired({}, stored.input), form)


def _settings(form: InputFormat, before: Preprocessing, is_file: bool) -> InputSettings:
    operands = preprocessing_operands(before, form.image_shape[2])
    return InputSettings(
        mean=tuple(np.ravel(operands.get("Sub", 0.0)).tolist()),
        std=tuple(np.ravel(operands.get("Div", 1.0)).tolist()),
        bgr=bool(before.bgr),
        channels_first=form.channels_first if is_file and form.is_flat_colour else None,
        eight_bit=bool(np.issubdtype(form.dtype, np.integer)),
    )


def _first_that_runs(
    stored: Graph, forms: Sequence[InputFormat], before: Preprocessing
) -> tuple[InputFormat, Graph, Trace]:
    errors = []
    for form in forms:
        try:
            graph = taking_pixels(stored, form, before)
            return form, graph, trace(graph, (form.batch, *form.image_shape))
        except ValueError as error:
            errors.append(error)
    if len(forms) == 1:
        raise errors[0]
    raise ValueError(f"no usual size of image fits it, so give image_shape: {errors[0]}")


def _class_count(traced: Trace, output: str, batch: int) -> int:
    if output not in traced.shapes:
        raise ValueError("its output does not depend on the images")
    shape = traced.shapes[output]
    per_image = shape if batch == 1 else shape[1:]
    if sum(size != 1 for size in per_image) > 1 or (batch > 1 and shape[:1] != (batch,)):
        raise ValueError(f"it is not a classifier: for {batch} image(s) it returns {shape} values")
    return max(math.prod(per_image), 2)


def _check_against_runtime(imported: Imported, feed: Feed) -> None:
    """The file runs group by group, and the import on more images than that at once."""
    if importlib.util.find_spec("onnxruntime") is None:
        return
    import onnxruntime

    graph, form = feed
    groups = 2
    inputs = []
    for images in np.split(check_images(form.image_shape, groups * form.batch), groups):
        given = {**graph.constants, graph.input: images}
        x = np.asarray(run(graph.nodes, given, graph.opset)[graph.output])
        inputs.append(
            (x.round() if np.issubdtype(form.dtype, np.integer) else x).astype(form.dtype)
        )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = ONLY_FATAL
    proto = imported.origin.file.proto
    try:
        content, providers = proto.SerializeToString(), ["CPUExecutionProvider"]
        session = onnxruntime.InferenceSession(content, options, providers)
        unused = {each.name: _zeros(each.shape) for each in session.get_inputs()}
        scores = [session.run([scores_name(proto)], unused | {graph.output: x})[0] for x in inputs]
    except Exception as error:  # Its errors have no other base class.
        _logger.warning("onnxruntime cannot run this model, so the import is unchecked: %s", error)
        return
    expected = np.array(scores, np.float64).reshape(groups * form.batch, -1)
    check_agreement(imported, expected[: form.batch + 1], "onnxruntime")


def _zeros(shape: Sequence[int | str | None]) -> np.ndarray:
    """For an input that the scores do not depend on. Keras on TensorFlow leaves such inputs."""
    return np.zeros([size if isinstance(size, int) else 1 for size in shape], np.float32)
