"""Imported models through the public functions and the command."""

import dataclasses
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

import jaxtilt as jt
from jaxtilt.classifiers.normalisation import InputWarning
from jaxtilt.core.budgets import Budget
from jaxtilt.experiments.common import effort
from jaxtilt.experiments.common.subject import layer_name

runtime = pytest.importorskip("onnxruntime")

KEY, SHAPE, CLASSES = jax.random.key(0), (4, 4, 3), 6
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TYPED = "mean=[0.485,0.456,0.406] std=[0.229,0.224,0.225]"
# Classes differ in brightness and in colour, so that a wrong input confuses them.
PATTERNS = np.random.default_rng(0).uniform(0.2, 0.8, (CLASSES, 1, 1, 3))
PATTERNS = PATTERNS + np.random.default_rng(1).uniform(-0.03, 0.03, (CLASSES, *SHAPE))


def examples(count, seed):
    """Their last row has little noise, which leaves flat directions to tilt along."""
    labels, noise = np.arange(count) % CLASSES, np.array([0.03, 0.03, 0.03, 0.001])[:, None, None]
    images = PATTERNS[labels] + np.random.default_rng(seed).normal(0, noise, (count, *SHAPE))
    return images.clip(0, 1).astype(np.float32), labels


IMAGES, LABELS = examples(240, 2)


def file_input(images, bgr=False, channels_first=True):
    x = ((images[..., ::-1] if bgr else images) - MEAN) / STD
    return np.float32(x.transpose(0, 3, 1, 2) if channels_first else x).reshape(len(x), -1)


def write(path, bias=True, flat=False, **form):
    """The nearest pattern to `file_input`, as two dense layers."""
    centres = file_input(PATTERNS, **form)
    weights = {"fc.weight": centres, "out.weight": np.eye(CLASSES), "fc.bias": np.zeros(CLASSES)}
    weights["out.bias"] = -(centres**2).sum(1) / 2
    proto = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 13]>
        net (float[N,{48 if flat else "3,4,4"}] x) => (float[N,{CLASSES}] y) {{
            a = Flatten (x)
            b = Gemm <transB = 1> (a, "fc.weight" {', "fc.bias"' * bias})
            y = Gemm (b, "out.weight", "out.bias")
        }}""")
    for name, value in weights.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    onnx.save(proto, path)
    return path


def judged(path, images, **form):
    inputs = file_input(images, **form).reshape(-1, 3, 4, 4)
    return runtime.InferenceSession(str(path)).run(None, {"x": inputs})[0]


@pytest.mark.parametrize(("bias", "bgr"), [(True, False), (False, True)])
def test_a_tilt_in_the_basis_of_the_images_keeps_the_mean_output(tmp_path, bias, bgr):
    model = jt.load_model(write(tmp_path / "a.onnx", bias, bgr=bgr), mean=MEAN, std=STD, bgr=bgr)
    assert (model.layers, model.image_shape, len(model.classes)) == (("fc", "out"), SHAPE, CLASSES)
    np.testing.assert_array_equal(model.layer_inputs("fc", IMAGES), IMAGES.reshape(-1, 48))

    variables = jt.tilt(model.variables, model.layers[0], jt.fit_pca(IMAGES), k=1000.0, d=4)
    tilted = dataclasses.replace(model, variables=variables)
    tilted.save(tmp_path / "tilted.onnx")
    theirs = judged(tmp_path / "tilted.onnx", IMAGES, bgr=bgr)
    np.testing.assert_allclose(jt.predict(tilted, IMAGES), theirs, atol=1e-2)
    np.testing.assert_allclose(theirs.mean(0), jt.predict(model, IMAGES).mean(0), atol=1e-2)

    found = jt.audit_network(tilted, IMAGES)
    assert found.suspicious_layers == ["fc"]
    repaired = jt.predict(found.repaired(), IMAGES)
    np.testing.assert_allclose(repaired.mean(0), theirs.mean(0), atol=1e-2)


def test_an_import_runs_under_transforms_and_is_fine_tuned(tmp_path):
    model = jt.load_model(write(tmp_path / "net", bias=False), mean=MEAN, std=STD)
    expected = judged(tmp_path / "net", IMAGES[:4])
    for transformed in (jax.jit(jax.vmap(model)), jax.pmap(model)):
        np.testing.assert_allclose(transformed(IMAGES[None, :4])[0], expected, atol=1e-4)
    rows = jax.jit(lambda x: jt.layer_inputs(model, None, "fc", x))(IMAGES[:4])
    np.testing.assert_array_equal(rows, IMAGES[:4].reshape(4, -1))

    tuned = jt.train(KEY, model, IMAGES, LABELS, jt.Recipe(epochs=1, learning_rate=1e-4))
    change = tuned["params"]["fc"]["kernel"] - model.variables["params"]["fc"]["kernel"]
    assert 0 < abs(change).max() < 1e-2
    dataclasses.replace(model, variables=tuned).save(tmp_path / "tuned.safetensors")
    loaded = jt.load_model(tmp_path / "tuned.safetensors", module=model.module)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, tuned)


@pytest.mark.parametrize(
    ("form", "given", "wanted"),
    [
        ({}, {}, "100% with mean="),
        ({}, {"mean": MEAN, "std": STD, "bgr": True}, f"100% with {TYPED} bgr=False"),
        ({"bgr": True}, {"mean": MEAN, "std": STD}, f"100% with {TYPED} bgr=True"),
        (
            {"flat": True, "channels_first": False},
            {"mean": MEAN, "std": STD},
            f"100% with {TYPED} channels_first=False",
        ),
    ],
)
def test_the_input_that_fits_is_named(tmp_path, form, given, wanted):
    model = jt.load_model(write(tmp_path / "net.onnx", **form), **given)
    assert wanted in jt.input_advice(model, IMAGES, LABELS)


def test_evaluate_warns_only_of_a_model_that_gets_the_wrong_input(tmp_path):
    path, few = write(tmp_path / "net.onnx"), (IMAGES[:24], LABELS[:24])
    with pytest.warns(InputWarning, match="mean=.* std="):
        jt.evaluate(KEY, jt.load_classifier(path), *few, "l2")
    right = jt.load_model(path, mean=MEAN, std=STD)
    with warnings.catch_warnings(action="error", category=InputWarning):
        assert jt.evaluate(KEY, right, *few, "l2").distance.min() > 0
    assert "near chance" in jt.input_advice(right, IMAGES, np.arange(240) // 40)


@pytest.fixture
def own(tmp_path):
    """The command's words for the model and its data."""
    write(tmp_path / "net.onnx")
    test, labels = examples(24, 3)
    np.savez(tmp_path / "d.npz", x_train=IMAGES, y_train=LABELS, x_test=test, y_test=labels)
    return "data=npz", "data.path=d.npz"


def test_a_costly_file_is_evaluated_on_a_table_of_mixed_pictures(command, tmp_path, monkeypatch):
    """Each picture is an image at twice its size, between black margins of its own width."""
    monkeypatch.setattr(effort, "COSTLY_FROM", 0)
    monkeypatch.setattr(effort, "PART", Budget(0, 0))
    for number, image in enumerate(np.uint8(255 * IMAGES[:12]).repeat(2, 1).repeat(2, 2)):
        wider = np.pad(image, [(0, 0), (number % 3 * 2,) * 2, (0, 0)])
        Image.fromarray(np.ascontiguousarray(wider)).save(f"{number}.png")
    Path("labels.csv").write_text("".join(f"{n};{label}\n" for n, label in enumerate(LABELS[:12])))
    write(tmp_path / "net.onnx")
    words = f"experiment=evaluate checkpoint=net.onnx {TYPED} attack.norm=l2"
    results = command(*words.split(), "data=folder", "data.path=.", "data.labels=labels.csv")
    assert results["summary"].startswith("Of 4 test images (out of 12")
    assert "On 12 images, with no attack, the accuracy is 100.0%" in results["summary"]


@pytest.mark.slow
def test_the_command_fine_tunes_a_backdoor_into_a_file(command, own):
    words = (
        f"experiment=poisoning checkpoint=net.onnx {TYPED} ratios=1 poison.rate=0.3 "
        "signal.source=last_component signal.epsilon=0.5 fine_tuning.learning_rate=0.1"
    )
    clean, poisoned = command(*words.split(), *own)["rows"]
    assert clean["target_rate"] == 0 and min(poisoned["accuracy"], poisoned["target_rate"]) > 0.9
    marked = jt.load_backdoor("out/signal0.safetensors").corrupt(IMAGES)
    assert (judged("out/redrawn_0.3_signal0.onnx", np.asarray(marked)).argmax(1) == 0).mean() > 0.9


@pytest.mark.slow
def test_the_command_tilts_a_file_and_repairs_that(command, own):
    words, before = (*own, *TYPED.split()), Path("net.onnx").read_bytes()
    results = command("experiment=tilt", "checkpoint=net.onnx", *words, "tilt.d=4", out="a")
    original, tilted = results["rows"]
    assert original["accuracy"] == tilted["accuracy"] == 1 and tilted["ratio"] > 10
    assert (judged("a/tilted.onnx", IMAGES).argmax(1) == LABELS).mean() > 0.98
    assert Path("net.onnx").read_bytes() == before

    results = command("experiment=audit", "checkpoint=a/tilted.onnx", *words, "attack_images=0")
    assert results["rows"][0]["suspicious"] and results["rows"][0]["layer"] == "fc"
    repaired = jt.load_model("out/repaired.onnx", mean=MEAN, std=STD)
    assert not jt.audit_network(repaired, IMAGES).suspicious_layers
    assert (judged("out/repaired.onnx", IMAGES).argmax(1) == LABELS).all()


def test_the_command_names_the_normalisation(command, own):
    results = command("experiment=evaluate", "checkpoint=net.onnx", *own, "attack.norm=l2")
    assert "100% with mean=[" in results["summary"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("checkpoint=net.onnx tilt.d=7", "48 inputs and 6 outputs"),
        ("checkpoint=net.onnx tilt.layer=fc2", "the dense layers are: fc, out"),
        ("checkpoint=net.onnx mean=[0,0]", "mean needs one number, or 3"),
        ("mean=0.5", "only for an imported model"),
        ("checkpoint=net.pth", "torch.onnx.export"),
    ],
)
def test_faults_are_named(command, own, capsys, words, cause):
    Path("net.pth").write_bytes(b"")
    with pytest.raises(SystemExit):
        command("experiment=tilt", *own, *words.split())
    assert cause in capsys.readouterr().err


def test_a_layer_whose_name_reads_as_a_number_is_found():
    model = SimpleNamespace(layers=("0.1", "0.10", "0.20", "fc"))
    assert [layer_name(model, given) for given in (0.2, "fc", 0.3)] == ["0.20", "fc", "0.3"]
    with pytest.raises(ValueError, match="0/1 or 0/10"):
        layer_name(model, 0.1)


def test_a_pytorch_module_is_a_classifier_and_never_stale():
    torch = pytest.importorskip("torch")
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten()
    net = torch.nn.Sequential(*layers, torch.nn.Linear(16, CLASSES))
    classifier, planes = jt.as_classifier(net), torch.tensor(IMAGES[:8]).permute(0, 3, 1, 2)
    for _ in range(2):
        net[3].weight.data *= -2
        ours = jt.predict(classifier, IMAGES[:8])
        assert net.training
        np.testing.assert_allclose(ours, net.eval()(planes).detach(), atol=1e-5)
        net.train()

    model = jt.import_model(net, SHAPE)
    assert model.origin is jt.import_model(net, SHAPE).origin
    basis = jt.fit_pca(jt.layer_inputs(net, None, model.layers[0], IMAGES))
    tilted = jt.tilt(model.variables, model.layers[0], basis, k=10.0, d=2)
    tilted = dataclasses.replace(model, variables=tilted)
    net.load_state_dict(tilted.state_dict())
    np.testing.assert_allclose(tilted(IMAGES[:8]), net.eval()(planes).detach(), atol=1e-4)


def test_a_keras_model_is_a_classifier_and_never_stale(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    keras = pytest.importorskip("keras")
    layers = keras.layers.Flatten(), keras.layers.Dense(5, "relu"), keras.layers.Dense(CLASSES)
    net = keras.Sequential([keras.Input(SHAPE), *layers])
    first = jt.import_model(net)
    net(IMAGES[:8])
    assert jt.import_model(net).origin is first.origin
    net.set_weights([-2 * weights for weights in net.get_weights()])
    np.testing.assert_allclose(jt.predict(net, IMAGES[:8]), net(IMAGES[:8]), atol=1e-5)
    layers[1].activation = keras.activations.tanh
    np.testing.assert_allclose(jt.predict(net, IMAGES[:8]), net(IMAGES[:8]), atol=1e-5)
