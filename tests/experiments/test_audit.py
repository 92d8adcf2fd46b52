import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import traverse_util
from PIL import Image
from safetensors.numpy import load_file

import jaxtilt as jt
from jaxtilt.backdoors.triggers import Trigger, badnets

QUICK = "experiment=audit", "attack_images=0", "backdoors=false"
OWN_MODELS = """
import jax
import jaxtilt as jt

def linen():
    model = jt.load_model("tilted.safetensors")
    return model.module, model.variables

def function():
    classifier = jt.load_classifier("tilted.safetensors")
    return lambda images: classifier(images)

def nnx_module():
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(784, 64, rngs=rngs), nnx.Linear(64, 10, rngs=rngs)
            self.dropout = nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, images):
            return self.last(self.dropout(nnx.relu(self.first(images.reshape(-1, 784)))))

    net, params = Net(nnx.Rngs(0)), linen()[1]["params"]
    nnx.update(net, {"first": params["Dense_0"], "last": params["Dense_1"]})
    return net
"""


@pytest.fixture(scope="module")
def trained():
    dataset, module = jt.data.load("mnist_sample"), jt.models.MLP(hidden=(64,))
    recipe = jt.Recipe(epochs=8, learning_rate=3e-3)
    variables = jt.train(jax.random.key(0), module, *dataset.train, recipe)
    return dataset, module, variables, jt.fit_pca(dataset.train.images)


@pytest.fixture
def dataset(trained, tmp_path, monkeypatch):
    """Also writes a clean and a tilted checkpoint, and the user's module."""
    dataset, module, clean, basis = trained
    for name, variables in (("clean", clean), ("tilted", jt.tilt(clean, "Dense_0", basis, 200.0))):
        model = jt.Model(module, variables, dataset.classes, (28, 28, 1))
        model.save(tmp_path / f"{name}.safetensors")
    (tmp_path / "own_models.py").write_text(OWN_MODELS)
    monkeypatch.syspath_prepend(tmp_path)
    yield dataset
    sys.modules.pop("own_models", None)


def verdicts(results):
    return {row["model"]: row["suspicious"] for row in results["rows"]}


@pytest.mark.slow
def test_a_tilted_checkpoint_is_repaired_into_a_new_file(command, dataset):
    before = Path("tilted.safetensors").read_bytes()
    results = command("experiment=audit", "checkpoint=tilted.safetensors", "attack_images=32")
    assert verdicts(results) == {"as received": True, "repaired": False}
    received, repaired = results["rows"]
    assert repaired["median_l2"] > 10 * received["median_l2"]
    found, checked, *_ = results["summary"].split("\n\n")
    assert "backdoor" not in found and "once the tilt was repaired" in checked
    assert "Dense_0" in found and Path("tilted.safetensors").read_bytes() == before
    answers = jt.predict(jt.load_classifier("clean.safetensors"), dataset.test.images).argmax(1)
    saved = jt.load_classifier("out/repaired.safetensors")
    assert jt.accuracy(saved, dataset.test.images, answers) >= 0.99
    with pytest.raises(SystemExit):
        command(*QUICK, "checkpoint=out/repaired.safetensors")
    assert Path("out/repaired.safetensors").exists()


def test_a_clean_checkpoint_passes_on_a_few_unlabelled_pictures(command, dataset):
    Path("pictures").mkdir()
    for number, image in enumerate(dataset.train.images[:100]):
        Image.fromarray(image[..., 0]).save(f"pictures/{number}.png")
    results = command(*QUICK, "checkpoint=clean.safetensors", "images=pictures")
    assert verdicts(results) == {"as received": False} and results["rows"][0]["accuracy"] is None
    assert not list(Path("out").glob("*.safetensors"))
    assert "Whether there is a backdoor is not known" in results["summary"]


@pytest.mark.slow
def test_a_backdoor_is_named_first_and_removed(command, dataset, trained, capsys):
    key, module, trigger = jax.random.key(0), trained[1], badnets((28, 28, 1), 4)
    images, labels, _ = jt.bake(key, trigger, *dataset.train, 0.1, 3)
    variables = jt.train(key, module, images, labels, jt.Recipe(epochs=8, learning_rate=3e-3))
    jt.Model(module, variables, dataset.classes, (28, 28, 1)).save("cleaned.safetensors")
    before = Path("cleaned.safetensors").read_bytes()
    results = command("experiment=audit", "attack_images=0", "checkpoint=cleaned.safetensors")
    assert verdicts(results) == {"as received": True, "cleaned": False}
    assert capsys.readouterr().out.splitlines()[2].startswith("Found: A backdoor, to class 3.")
    assert Path("cleaned.safetensors").read_bytes() == before
    others = dataset.test.images[dataset.test.labels != 3]
    for mark in (trigger, Trigger(**np.load("out/trigger.npz"))):
        received, cleaned = (
            np.mean(jt.predict(jt.load_model(path), mark.corrupt(others)).argmax(1) == 3)
            for path in ("cleaned.safetensors", "out/cleaned.safetensors")
        )
        assert received > 0.8 and cleaned <= 0.05


@pytest.mark.slow
def test_a_plain_function_gets_a_filter(command, dataset):
    results = command(*QUICK, "classifier._target_=own_models.function")
    assert verdicts(results) == {"as received": True, "filtered": False}
    tilted = jt.load_classifier("tilted.safetensors")
    guarded = jt.auditing.load_filtered("out/filter.safetensors", tilted)
    assert jt.accuracy(guarded, *dataset.test) == pytest.approx(results["rows"][1]["accuracy"])


@pytest.mark.parametrize(("target", "layer"), [("linen", "Dense_0"), ("nnx_module", "first")])
@pytest.mark.slow
def test_the_weights_of_a_flax_model_are_saved(command, dataset, trained, target, layer):
    if target == "nnx_module":
        pytest.importorskip("flax.nnx", exc_type=ImportError)
    results = command(*QUICK, f"classifier._target_=own_models.{target}")
    assert verdicts(results) == {"as received": True, "repaired": False}
    saved = traverse_util.unflatten_dict(load_file("out/repaired.safetensors"), sep="/")
    (kernel,) = jax.tree.leaves(saved.get("params", saved)[layer]["kernel"])
    assert np.abs(kernel - trained[2]["params"]["Dense_0"]["kernel"]).max() < 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["images=few.npz"], "needs a model"),
        (["images=few.npz", "checkpoint=clean.safetensors"], "at least 32 images"),
        (["checkpoint=clean.safetensors", "layers=[Dense_7]"], "no layer 'Dense_7'"),
        (["classifier._target_=own_models.function", "layers=[Dense_0]"], "needs a Flax model"),
    ],
)
def test_faults_are_named(command, dataset, capsys, arguments, cause):
    np.savez("few.npz", images=dataset.test.images[:5])
    with pytest.raises(SystemExit):
        command(*QUICK, *arguments)
    assert cause in capsys.readouterr().err


def test_too_few_images_give_no_verdict_but_the_number_needed(command, dataset):
    Path("broad.py").write_text(
        "import numpy as np\n"
        "weights = np.random.default_rng(0).normal(size=(784, 10)).astype('f')\n"
        "def load(): return lambda x: (x.reshape(len(x), -1) - 0.13) @ weights\n"
    )
    np.savez("few.npz", images=dataset.test.images[:32])
    results = command(*QUICK, "classifier._target_=broad.load", "images=few.npz")
    (row,) = results["rows"]
    assert row["suspicious"] == "cannot tell"
    assert row["images_needed"] - row["images_needed"] // 4 == 784 // 2 + 1
    assert f"at least {row['images_needed']} different images" in results["summary"]
