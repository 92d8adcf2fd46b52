"""A page's Python blocks run in order, and must leave true what the page says of them."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from docs.examples import PAGES, TORCH, blocks
from flax import traverse_util
from safetensors.numpy import save_file

import jaxtilt as jt
from jaxtilt.importers.hub import loading, resnet

# Each of these fails if the page's examples run but do not do what it says.
CLAIMS = {
    "README.md": [
        "(outcome.success == (exact <= 8 / 255)).all()",
        "0 < outcome.success.mean() < 1",
    ],
    "index.md": ["found.score > 10 * found.threshold", "Path('audit.png').is_file()"],
    "command.md": ["result.rows[2]['ratio'] > result.rows[1]['ratio'] > 1"],
    "sweeps.md": ["'ratio' in table and len(files) == 4 and all(map(Path.is_file, files))"],
    "models.md": [
        "jt.accuracy(model, *jt.data.load('mnist_sample').test) > 0.85",
        "np.allclose(jt.predict(service, images[:8]), jt.predict(model, images[:8]), atol=1e-3)",
        "not is_tilted(model, basis)",
        "is_tilted(jt.load_model('tilted.onnx', mean=0.13, std=0.31), basis)",
        "not TORCH or is_tilted(jt.import_model(net, (28, 28, 1)), basis)",
        "jt.predict(classifier, np.zeros((3, 8, 8, 3))).shape == (3, 2)",
    ],
    "data.md": [
        "images.shape == (4000, 28, 28, 1) and pair.classes == ('3', '7')",
        "len(tuning.test.labels) == 500 and len(quick.train.labels) == 1000",
    ],
    "attacks.md": [
        "0 < robust_accuracy < jt.accuracy(classifier, images, labels)",
        "(bounded.success == (smallest.distance <= 0.05)).mean() > 0.9",
        "not diagnosis.masked and countered.success.all()",
        "(jt.predict(classifier, outcome.images).argmax(1) == (labels + 1) % 10).mean() > 0.9",
    ],
    "threat_models.md": [
        "scored.queries.max() <= 1000 and labelled.queries.max() <= 1000",
        "np.median(scored.distance) < np.median(labelled.distance) < np.inf",
        "transferred.success.all() and transferred.queries.max() == 2",
        "patched.success.any() and (patched.images == images / np.float32(255))[:, ~patch].all()",
    ],
    "tilting.md": [
        "best.k > 40",
        "abs(shown - secret / 255).mean() < 0.05 < abs(hidden - secret / 255).mean()",
        "(answers == 10).mean() > 0.8 and jt.accuracy(poisoned, *data.test) > 0.85",
    ],
    "auditing.md": [
        "layers.suspicious_layers == ['Dense_0'] and not is_tilted(repaired, basis)",
        "found.verdict == 'suspicious' and backdoor.verdict == 'passed'",
        "not jt.audit_model(filtered, data.test.images, basis).suspicious",
    ],
    "training.md": [
        "fooled(jt.as_classifier(model, robust)) < fooled(jt.load_classifier('runs/a')) - 0.2",
        "abs(jt.predict(jt.as_classifier(model, student), images)).mean() > 20",
    ],
    "contributing.md": [
        "outcome.success.mean() > 0.7 > 1 - jt.accuracy(classifier, images, labels)"
    ],
}
# The only changes that are made to the examples, to spare time.
SHRUNK = {'load("cifar10")': 'load("cifar10", max_side=8)', "d=1024": "d=64"}


def code(page):
    texts = [b.text for b in blocks(page) if b.language == "python" and not b.file]
    return [text for text in texts if TORCH or "import torch" not in text]


def write_stand_in(folder):
    """`load_pretrained` prefers a folder to the Hub. This one has a ResNet of a single block."""
    model = resnet.ResNet(2, (1,), False, (0.5,) * 3, (0.5,) * 3)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 8, 8, 3), np.float32))
    weights = {}
    for (_, *layer, role), leaf in traverse_util.flatten_dict(shapes).items():
        shape = leaf.shape[:-3:-1] + leaf.shape[:-2]
        weights[".".join([*layer, loading.TORCH_NAMES.get(role, role)])] = np.ones(shape, "f")
    pixels = {"mean": model.mean, "std": model.deviation, "input_size": [3, 8, 8]}
    config = {"architecture": "stand-in", "num_classes": 2, "pretrained_cfg": pixels}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")


def linear_problem():
    """The README's `net`, `images` and `labels`, and the `exact` L∞ distance of each image."""
    random = np.random.default_rng(0)
    images = random.uniform(0.4, 0.6, (16, 8, 8, 3)).astype(np.float32)
    weights = random.normal(size=(8, 8, 3)).astype(np.float32)
    bias = (0.03 * abs(weights) - 0.5 * weights).sum()

    def net(images):
        return (images * weights).sum((1, 2, 3)) + bias

    exact = abs(net(images)) / abs(weights).sum()
    given = {"images": images, "labels": (net(images) > 0).astype(int), "exact": exact}
    return given | {"net": torch_linear(weights, bias) if TORCH else net}


def torch_linear(weights, bias):
    import torch

    linear = torch.nn.Linear(weights.size, 1)
    channels_first = torch.tensor(weights.transpose(2, 0, 1).reshape(1, -1))
    linear.load_state_dict({"weight": channels_first, "bias": torch.tensor([bias])})
    return torch.nn.Sequential(torch.nn.Flatten(), linear)


def is_tilted(model, basis):
    return jt.audit(model.variables, model.layers[0], basis).suspicious


def fooled(classifier):
    """The share of test digits on which PGD succeeds."""
    images, labels = jt.data.load("mnist_sample").limit(test=100).test
    key, goal = jax.random.key(0), jt.untargeted(labels)
    return jt.attack(key, jt.attacks.pgd(0.1), classifier, images, goal).success.mean()


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(code, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, desk, monkeypatch):
    source, names = "\n".join(code(page)), {"__name__": __name__}
    for full, small in SHRUNK.items():
        source = source.replace(full, small)
    if page.name == "README.md":
        names |= linear_problem()
    if "load_pretrained" in source:
        monkeypatch.setitem(resnet.ARCHITECTURES, "stand-in", ((1,), False))
        write_stand_in(desk / "timm/resnet18.a1_in1k")
    exec(compile(source, page.name, "exec"), names)
    names |= {"np": np, "Path": Path, "TORCH": TORCH, "fooled": fooled, "is_tilted": is_tilted}
    assert [claim for claim in CLAIMS[page.name] if not eval(claim, names)] == []


def test_every_page_with_examples_has_claims():
    assert set(CLAIMS) == {page.name for page in PAGES if code(page)}
