"""The working directory of a user who follows the manual."""

import shutil
import socket

import jax
import numpy as np
import pytest
import shrinking
from docs.examples import saved_files
from PIL import Image

import jaxtilt as jt


@pytest.fixture(scope="session")
def belongings(tmp_path_factory):
    """The files that the pages say to save, and those that they take the reader to have."""
    root = tmp_path_factory.mktemp("belongings")
    for name, text in saved_files().items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")

    digits, module = jt.data.load("mnist_sample"), jt.models.Linear()
    variables = jt.train(jax.random.key(0), module, *digits.train, jt.Recipe(learning_rate=0.01))
    model = jt.Model(module, variables, digits.classes, (28, 28, 1))
    for name in ("runs/a/model", "model", "student_100"):
        model.save(root / f"{name}.safetensors")
    np.savez(root / "weights.npz", **variables["params"]["Dense_0"])

    images, labels = digits.limit(train=625).train
    np.savez(root / "mine.npz", x=images, y=labels)
    np.savez(root / "apples.npz", images=images[:2])
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := root / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{number}.png")
    return root


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    shrinking.write_data(data)
    return {"JAXTILT_DATA": data, "JAXTILT_CACHE": tmp_path_factory.mktemp("cache")}


@pytest.fixture
def desk(belongings, folders, tmp_path, monkeypatch):
    """Works in a copy of them, and fails the test before any download can start."""
    shutil.copytree(belongings, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name, folder in folders.items():
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"{host=}"))
    return tmp_path
