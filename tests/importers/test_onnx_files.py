"""ONNX files as people really have them: in, through the library, and out again."""

import jax
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import jaxtilt as jt
from jaxtilt import training
from jaxtilt.importers.onnx.importing import import_onnx
from jaxtilt.importers.onnx.writing import with_variables, write_onnx

runtime = pytest.importorskip("onnxruntime")

MEAN, STD = (0.5, 0.4, 0.3), (0.1, 0.2, 0.4)
LAYOUT = ("NHWC", "HWIO", "NHWC")


def model(source, body, weights, opset=13, seed=0, dtype=np.float32, result="float[N,3] y"):
    """A model in ONNX's text syntax. `weights` gives arrays, or shapes for random ones."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "mine" : 1]>'
    proto = onnx.parser.parse_model(f"{header} net ({source} x) => ({result}) {{ {body} }}")
    random = np.random.default_rng(seed)
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = random.uniform(0.5 if "var" in name else -1, 1, value).astype(dtype)
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return proto


def convnet(batch="N", **options):
    body = """
        a = Conv <pads = [1, 1, 1, 1]> (x, "conv.weight")
        b = BatchNormalization (a, "norm.weight", "norm.bias", "norm.mean", "norm.var")
        c = Relu (b)
        d = AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1,
                         count_include_pad = 1> (c)
        e = Reshape (d, flat)
        f = Dropout (e)
        y = Gemm <transB = 1> (f, "head.weight", "head.bias")
    """
    weights = {f"norm.{role}": (4,) for role in ("weight", "bias", "mean", "var")}
    weights |= {"conv.weight": (4, 3, 3, 3), "head.weight": (3, 24), "head.bias": (3,)}
    weights["flat"] = [-1, 24] if batch == "N" else [batch, -1]
    kind = "float16" if "dtype" in options else "float"
    return model(f"{kind}[{batch},3,4,6]", body, weights, result=f"{kind}[{batch},3] y", **options)


def mlp(before="a = Identity (x)", **more):
    body = f"""{before}
        b = Flatten (a)
        c = Gemm <transB = 1> (b, "fc1.weight", "fc1.bias")
        d = Tanh (c)
        y = Gemm <transB = 1> (d, "fc2.weight")
    """
    weights = {"fc1.weight": (8, 36), "fc1.bias": (8,), "fc2.weight": (3, 8)}
    return model("float[N,3,3,4]", body, weights | more)


def images_for(imported, count=5):
    levels = np.random.default_rng(1).integers(0, 256, (count, *imported.image_shape))
    return (levels / 255).astype(np.float32)


def logits(imported, images, variables=None):
    return np.asarray(jax.jit(imported.module.apply)(variables or imported.variables, images))


def judged(source, inputs):
    """What onnxruntime gives for each of `inputs` in turn."""
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    session = runtime.InferenceSession(content)
    return np.concatenate([session.run(["y"], {"x": x})[0].reshape(-1, 3) for x in inputs])


def planes(images):
    return images.transpose(0, 3, 1, 2)


def assert_close(ours, theirs, share=1e-5):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * abs(theirs).max())


def shaken(variables):
    random = np.random.default_rng(2)
    return jax.tree.map(lambda x: np.float32(x * random.uniform(0.5, 1.5, x.shape)), variables)


# For each kind of file: the model, its layers, and how it takes one image.
FILES = {
    "a batch fixed at one": (convnet(1), ("conv", "head"), planes),
    "channels last from TensorFlow": (
        model(
            "float[N,5,5,3]",
            """a = Transpose <perm = [0, 3, 1, 2]> (x)
            b = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (a, "conv/kernel:0")
            c = Transpose <perm = [0, 2, 3, 1]> (b)
            d = Add (c, "conv/bias:0")
            size = Shape (d)
            count = Gather (size, zero)
            flat = Concat <axis = 0> (count, rest)
            e = Reshape (d, flat)
            f = MatMul (e, "dense/kernel:0")
            y = Add ("dense/bias:0", f)""",
            {"conv/kernel:0": (2, 3, 2, 2), "conv/bias:0": (2,), "zero": [0], "rest": [-1]}
            | {"dense/kernel:0": (18, 3), "dense/bias:0": (3,)},
            opset=9,
        ),
        ("conv", "dense"),
        lambda x: x,
    ),
    "a column with the weights on the left": (
        model(
            "float[1,48,1]",
            "a = MatMul (W, x) b = Add (a, B) y = Flatten (b)",
            {"W": (3, 48), "B": (3, 1)},
            opset=9,
        ),
        ("Dense_0",),
        lambda x: planes(x).reshape(1, 48, 1),
    ),
    "a vector": (
        model("float[16]", "y = MatMul (x, W)", {"W": (16, 3)}, result="float[3] y"),
        ("Dense_0",),
        np.ravel,
    ),
    "bytes without a channel axis": (
        model(
            "uint8[N,2,4]",
            "a = Cast <to = 1> (x) b = Flatten (a) y = Gemm <alpha = 0.5, beta = 2.0> (b, W, B)",
            {"W": (8, 3), "B": (1, 3)},
        ),
        ("Dense_0",),
        lambda x: np.rint(x[..., 0] * 255).astype(np.uint8),
    ),
    "open sizes, a branch and a loose parameter": (
        model(
            "float[N,3,H,W]",
            """a = Conv (x, K) b = PRelu (a, slope) c = GlobalMaxPool (b)
            y = If (yes) <then_branch = one () => (float[N,3] p) { p = Flatten (c) },
                else_branch = two () => (float[N,3] q) { r = Neg (c) q = Flatten (r) }>""",
            {"K": (3, 3, 1, 1), "slope": (3, 1, 1), "yes": False},
        ),
        ("Conv_0",),
        planes,
    ),
    "equal weights stored once, and one used both ways": (
        model(
            "float[1,1,2,2]",
            """a = Flatten (x) b = Gemm (a, "in.weight", "in.bias")
            "out.bias" = Identity ("in.bias") T = Transpose ("in.weight")
            c = MatMul (b, T) y = Gemm (c, "out.weight", "out.bias")""",
            {"in.weight": (4, 3), "in.bias": (3,), "out.weight": (4, 3)},
        ),
        ("in", "in_1", "out"),
        planes,
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_agrees_with_onnxruntime_in_and_out(kind):
    proto, layers, as_input = FILES[kind]
    imported = import_onnx(proto)
    assert (imported.layers, imported.class_count) == (layers, 3)
    images = images_for(imported)
    inputs = [as_input(image[None]) for image in images]
    assert_close(logits(imported, images), judged(proto, inputs))
    assert with_variables(imported.origin, imported.variables) == proto

    variables = shaken(imported.variables)
    written = with_variables(imported.origin, variables)
    assert_close(logits(imported, images, variables), judged(written, inputs))
    assert (written.graph.input, written.graph.output) == (proto.graph.input, proto.graph.output)
    assert [n.op_type for n in written.graph.node] == [n.op_type for n in proto.graph.node]


def test_a_batch_fixed_at_four_takes_any_size():
    imported, reference = import_onnx(convnet(4)), import_onnx(convnet())
    images = images_for(imported)
    assert_close(logits(imported, images), logits(reference, images))
    seen = [
        jt.layer_inputs(m.module, m.variables, "head", images[:3]) for m in (imported, reference)
    ]
    assert_close(*seen)


def test_variables_have_flaxs_layouts_and_nothing_is_transposed():
    imported = import_onnx(convnet())
    assert jax.tree.map(np.shape, imported.variables) == {
        "params": {
            "conv": {"kernel": (3, 3, 3, 4)},
            "norm": {"scale": (4,), "bias": (4,)},
            "head": {"kernel": (24, 3), "bias": (3,)},
        },
        "batch_stats": {"norm": {"mean": (4,), "var": (4,)}},
    }
    assert imported.image_shape == (4, 6, 3)
    images = images_for(imported)
    assert "transpose" not in str(jax.make_jaxpr(imported.module.apply)(imported.variables, images))
    with pytest.raises(ValueError, match=r"images of shape \(4, 6, 3\), not \(3, 4, 6\)"):
        logits(imported, planes(images))


def test_other_weights_give_an_equal_module():
    first, second = import_onnx(convnet(seed=1)).module, import_onnx(convnet(seed=2)).module
    assert first == second and hash(first) == hash(second)
    assert first != import_onnx(convnet(), std=2).module


def test_it_runs_under_vmap_and_pmap():
    imported = import_onnx(convnet(1))
    images = images_for(imported, 6)
    classifier = jt.as_classifier(imported.module, imported.variables)
    mapped = jax.pmap(jax.vmap(lambda x: classifier(x)))(images.reshape(1, 3, 2, 4, 6, 3))
    assert_close(mapped.reshape(6, 3), logits(imported, images))


def test_training_updates_statistics_and_drops_out():
    imported = import_onnx(convnet(1))
    images, key = images_for(imported, 8), jax.random.key(0)

    @jax.jit
    def forward(key):
        options = {"train": True, "rngs": {"dropout": key}, "mutable": ["batch_stats"]}
        return imported.module.apply(imported.variables, images, **options)

    (first, changed), (second, _) = forward(key), forward(jax.random.key(1))
    assert not np.allclose(first, second)
    kernel = imported.variables["params"]["conv"]["kernel"]
    seen = jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, LAYOUT)
    mean = 0.9 * imported.variables["batch_stats"]["norm"]["mean"] + 0.1 * seen.mean((0, 1, 2))
    assert_close(changed["batch_stats"]["norm"]["mean"], mean)

    recipe, labels = jt.Recipe(epochs=40, batch_size=8, learning_rate=0.05), np.ones(8, int)
    state = training.start(key, imported.module, images, recipe, imported.variables)
    trained = jt.train(key, imported.module, images, labels, recipe, state=state)
    assert (logits(imported, images, trained).argmax(1) == 1).all()


@pytest.mark.parametrize("in_file", [False, True])
def test_a_first_dense_layer_receives_the_pixels_and_tilts(in_file, tmp_path):
    mean, std = (np.reshape(each, (1, 3, 1, 1)).astype(np.float32) for each in (MEAN, STD))
    proto = mlp("s = Sub (x, mean) a = Div (s, std)", mean=mean, std=std) if in_file else mlp()
    imported = import_onnx(proto) if in_file else import_onnx(proto, mean=MEAN, std=STD)
    images = images_for(imported, 100)
    images[:, 0, :2] = 0.25  # Flat directions, which are elsewhere in any other order of values.
    inputs = [planes(images) if in_file else (planes(images) - mean) / std]
    seen = jt.layer_inputs(imported.module, imported.variables, "fc1", images)
    np.testing.assert_array_equal(seen, images.reshape(100, -1))

    tilted = jt.tilt(imported.variables, imported.layers[0], jt.fit_pca(images), k=20.0, d=4)
    write_onnx(imported.origin, tilted, tmp_path / "tilted.onnx")
    assert (
        abs(tilted["params"]["fc1"]["kernel"] - imported.variables["params"]["fc1"]["kernel"]).max()
        > 5
    )
    assert_close(judged(tmp_path / "tilted.onnx", inputs), judged(proto, inputs), 1e-3)
    assert onnx.load(tmp_path / "tilted.onnx").graph.node == proto.graph.node


@pytest.mark.parametrize(
    "last",
    [
        "y = Softmax (z)",
        "y = LogSoftmax (z)",
        "y = Sigmoid (z)",
        "p = Softmax (z) q = Flatten (p) y = Log (q)",
        "p = Exp (z) q = ReduceSum <axes = [1]> (p) y = Div (p, q)",
    ],
)
def test_a_last_activation_is_taken_off_inside_only(last):
    proto = model("float[N,4]", f"z = MatMul (x, W) {last}", {"W": (4, 3)}, opset=11)
    imported = import_onnx(proto)
    images = images_for(imported)
    weights = numpy_helper.to_array(proto.graph.initializer[0])
    assert_close(logits(imported, images), images.reshape(5, 4) @ weights)
    assert (
        with_variables(imported.origin, shaken(imported.variables)).graph.node == proto.graph.node
    )


def test_float16_stays_float16_and_an_overflow_is_refused(tmp_path):
    imported, path = import_onnx(convnet(dtype=np.float16)), tmp_path / "net.onnx"
    images, variables = images_for(imported), shaken(imported.variables)
    write_onnx(imported.origin, variables, path)
    with pytest.raises(ValueError, match="too large for float16"):
        write_onnx(imported.origin, jax.tree.map(lambda x: x * 1e6, variables), path)
    theirs = judged(path, [planes(images).astype(np.float16)])
    assert_close(logits(imported, images, variables), theirs, 5e-3)


def test_weights_that_are_also_inputs():
    proto = convnet()
    proto.ir_version = 3
    for each in proto.graph.initializer:
        proto.graph.input.insert(
            0, onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims)
        )
    assert import_onnx(proto).module == import_onnx(convnet()).module


@pytest.fixture
def beside(tmp_path):
    """A model whose weights are in a file beside it."""
    path = tmp_path / "folder" / "net.onnx"
    path.parent.mkdir()
    onnx.save(convnet(), path, save_as_external_data=True, location="weights", size_threshold=200)
    return path


def test_weights_beside_the_model(beside):
    imported, before = import_onnx(beside), beside.with_name("weights").read_bytes()
    images, variables = images_for(imported), shaken(imported.variables)
    write_onnx(imported.origin, variables, beside)
    assert_close(logits(imported, images, variables), judged(beside, [planes(images)]))
    assert import_onnx(beside).origin.file.external == {"conv.weight", "head.weight"}
    assert beside.with_name("weights").read_bytes() == before


@pytest.mark.parametrize("how", ["relative", "absolute", "link", "missing", "short"])
def test_weights_elsewhere_are_refused(how, beside):
    weights, outside = beside.with_name("weights"), beside.parent.parent / "weights"
    weights.rename(outside)
    if how == "link":
        weights.symlink_to(outside)
    if how == "short":
        weights.write_bytes(outside.read_bytes()[:100])
    proto = onnx.load(beside, load_external_data=False)
    for entry in (each for tensor in proto.graph.initializer for each in tensor.external_data):
        if entry.key == "location":
            entry.value = {"relative": "../weights", "absolute": str(outside)}.get(how, "weights")
    beside.write_bytes(proto.SerializeToString())
    cause = {"missing": "is missing", "short": "cut short"}.get(how, "outside the model's folder")
    with pytest.raises(ValueError, match=cause):
        import_onnx(beside)


def test_a_damaged_file_is_named(tmp_path):
    content, path = convnet().SerializeToString(), tmp_path / "net.onnx"
    for damaged in (b"", b"<html>", content[:40], content[:-30], content[: len(content) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"net\.onnx: it is (damaged|empty) or cut short"):
            import_onnx(path)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Det (x) b = mine.Magic (a) y = Hardmax (b)", "supported: Det, Hardmax, mine.Magic$"),
        ("y = Relu (x)", "not a classifier"),
        ("y = Relu (ghost)", "damaged: nothing makes"),
        ("a = Flatten (x) y = MatMul (a, W)", r"MatMul node 'y' cannot run on shapes \(1, 16\)"),
    ],
)
def test_a_graph_that_will_not_do_says_why(body, cause):
    with pytest.raises(ValueError, match=cause):
        import_onnx(model("float[N,1,4,4]", body, {"W": (5, 3)}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mean": (0.5, 0.5)}, "mean needs one number, or 3"),
        ({"std": 0}, "std must be positive"),
        ({"image_shape": (3, 4, 6)}, "its input has the shape"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        import_onnx(convnet(), **options)


def test_a_pickle_is_never_opened(tmp_path):
    with pytest.raises(ValueError, match=r"torch\.onnx\.export"):
        import_onnx(tmp_path / "net.pth")


def test_a_wrong_operator_is_caught_by_the_check(monkeypatch):
    from jaxtilt.importers.onnx.operators.table import OPERATORS

    monkeypatch.setitem(OPERATORS, "Sin", OPERATORS["Cos"])
    with pytest.raises(ValueError, match="differs from onnxruntime"):
        import_onnx(mlp("a = Sin (x)"))
