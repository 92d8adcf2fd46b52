"""Every operator on the ONNX standard's own cases: at trace time, and on a permuted batch."""

import warnings

import jax
import numpy as np
import pytest

from jaxtilt.importers.onnx import reading
from jaxtilt.importers.onnx.operators.table import OPERATORS, static_inputs
from jaxtilt.importers.onnx.running import run
from jaxtilt.importers.onnx.tensors import Tensor

pytestmark = pytest.mark.slow

TYPES = {np.dtype(name) for name in ("float32", "float64", "int32", "int64", "bool")}
# What classifiers do not use, by a part of the case's name.
LEFT_OUT = ("training", "tf_crop_and_resize", "empty_set", "scatternd_mean")
# It divides by places beyond the padding, which PyTorch and onnxruntime do not count.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases() if applies(case)]


def applies(case):
    nodes, (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    if len(nodes) != 1 or nodes[0].domain or any(part in case.name for part in LEFT_OUT):
        return False
    has_window = any("window" in attribute.name for attribute in nodes[0].attribute)
    for_text = nodes[0].op_type == "Attention" and (len(nodes[0].input) > 4 or has_window)
    arrays = [x for x in (*inputs, *outputs) if isinstance(x, np.ndarray | np.generic)]
    plain = len(arrays) == len(inputs) + len(outputs) and {x.dtype for x in arrays} <= TYPES
    return plain and not for_text and case.name != DISPUTED


def results(case):
    """The outputs with all inputs known, and for two groups stored with their axes reversed."""
    graph, given = case.model.graph, [np.asarray(x) for x in case.data_sets[0][0]]
    known = {value.name: x for value, x in zip(graph.input, given, strict=True)}
    nodes, opset = reading.read_nodes(graph, known), case.model.opset_import[0].version
    first, names = nodes[0].inputs[0], [value.name for value in graph.output]

    def batched(x):
        tensor = Tensor.of(x, tuple(range(x.ndim - 1))[::-1])
        values = run(nodes, known | {first: tensor}, opset)
        found = [values[name] for name in names if name in values]
        return [y.stacked()[1] if isinstance(y, Tensor) else y for y in found]

    def folded():
        values = run(nodes, known, opset)
        return [values[name] for name in names if name in values]

    yield jax.jit(folded)()
    if first not in static_inputs(nodes):
        yield jax.jit(batched)(np.stack([np.ones_like(known[first].T), known[first].T]))


@pytest.mark.parametrize(
    "op", sorted(set(OPERATORS) - {"Erfc", "GlobalLpPool", "Cast", "CastLike"})
)
def test_the_standards_cases(op, cases):
    own = [case for case in cases if case.model.graph.node[0].op_type == op]
    assert own
    for case in own:
        for outputs in results(case):
            assert outputs
            for ours, expected in zip(outputs, case.data_sets[0][1], strict=False):
                assert ours.shape == expected.shape, case.name
                np.testing.assert_allclose(ours, expected, 1e-3, 1e-5, err_msg=case.name)
