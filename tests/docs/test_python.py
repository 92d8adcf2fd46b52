"""A page's Python blocks run in order, and must leave true what the page says of them."""

import json
import runpy

import jax
import numpy as np
import pytest
from docs.examples import ROOT, WRITTEN, blocks, saved_files
from flax import traverse_util
from safetensors.numpy import save_file

from jaxtilt.importers.hub import loading, resnet

pytestmark = pytest.mark.usefixtures("quick_compilation")

CLAIMS = {
    "README.md": "np.median(after.distance) < np.median(before.distance) / 10",
    "attacks.md": "outcome.success.any() and robust_accuracy < 1 and accuracy[-1] == 0",
    "data.md": "pair.classes == ('3', '7') and len(data.train.labels) == 800",
    "defences.md": "abs(jt.predict(jt.as_classifier(model, student), images)).mean() > 20",
    "extending.md": "outcome.success.any() and outcome.distance[outcome.success].max() <= 0.1",
    "obfuscation.md": "not diagnosis.masked and outcome.success.mean() > 0.9",
    "own_model.md": "best.k > 40 and family['params']['Dense_0']['bias'].shape == (3, 256)",
    "poisoning.md": "jt.accuracy(classifier, *data.test) > 0.85",
    "tilting.md": "outcome.success.all() and abs(shown - secret / 255).mean() < 0.05",
    "training.md": "states.step.tolist() == [1]",
    "tutorial.md": "found.score > found.threshold",
}


def code(page):
    return [b.text for b in blocks(page) if b.language == "python" and not b.file]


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


@pytest.mark.parametrize("page", [*filter(code, WRITTEN)], ids=lambda page: page.name)
def test_examples_run(page, desk, monkeypatch):
    assert page.name in CLAIMS, "add to CLAIMS something that this page's examples leave true"
    source = "\n".join(code(page))
    if "load_pretrained" in source:
        monkeypatch.setitem(resnet.ARCHITECTURES, "stand-in", ((1,), False))
        write_stand_in(desk / "timm/resnet18.a1_in1k")
    names = {"__name__": __name__}
    exec(compile(source, page.name, "exec"), names)
    assert eval(CLAIMS[page.name], names)


@pytest.mark.parametrize("name", [name for name in saved_files() if name.endswith(".py")])
def test_saved_modules_import(name, belongings, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    assert {"load", "run"} & set(runpy.run_path(str(belongings / name)))
