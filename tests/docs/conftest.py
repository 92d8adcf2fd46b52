"""The working directory of a user who follows the manual."""

import shutil
import socket

import jax
import numpy as np
import onnx
import pytest
import shrinking
from docs.examples import saved_files
from PIL import Image

import jaxtilt as jt


@pytest.fixture
def saved(tmp_path):
    """Writes the files that the pages say to save."""
    for name, text in saved_files().items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")


@pytest.fixture(scope="session")
def belongings(tmp_path_factory):
    """The models and data that the pages take the reader to have."""
    root = tmp_path_factory.mktemp("belongings")
    digits, module = jt.data.load("mnist_sample"), jt.models.MLP(hidden=(64,))
    variables = jt.train(jax.random.key(0), module, *digits.train, jt.Recipe())
    model = jt.Model(module, variables, digits.classes, (28, 28, 1))
    for name in ("runs/a/model", "model"):
        model.save(root / f"{name}.safetensors")
    write_onnx(root / "net.onnx", variables["params"], mean=0.13, std=0.31)

    images, labels = digits.limit(train=500).train
    means = np.stack([images[labels == label].mean(0).ravel() / 255 for label in range(10)], 1)
    np.savez(root / "weights.npz", kernel=means, bias=-(means**2).sum(0) / 2)
    np.savez(root / "mine.npz", x=images[::8], y=labels[::8])
    (root / "photos").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(root / "photos" / f"{number}.png")
    table = [f"{number}.png,{label}" for number, label in enumerate(labels)]
    (root / "photos/labels.csv").write_text("\n".join(["file,label", *table]), "utf-8")
    return root


def write_onnx(path, params, mean, std):
    """The MLP as PyTorch would export it, had it been trained on normalised images."""
    first, last = jax.tree.map(np.asarray, (params["Dense_0"], params["Dense_1"]))
    weights = {
        "w0": first["kernel"] * std,
        "b0": first["bias"] + mean * first["kernel"].sum(0),
        "w1": last["kernel"],
        "b1": last["bias"],
    }
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        mlp (float[N, 1, 28, 28] images) => (float[N, 10] logits) {
            flat = Flatten(images)
            hidden = Gemm(flat, w0, b0)
            active = Relu(hidden)
            logits = Gemm(active, w1, b1)
        }
    """)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path)


@pytest.fixture(scope="session")
def public_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    shrinking.write_data(folder)
    return folder


@pytest.fixture
def desk(saved, belongings, public_data, tmp_path, monkeypatch):
    """Works in a copy of them, and fails the test before any download can start."""
    shutil.copytree(belongings, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXTILT_DATA", str(public_data))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"{host=}"))
    return tmp_path
