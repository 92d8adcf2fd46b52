"""Every file in configs/ runs through the command, shrunk by overrides, and shows its effect.

A new experiment file fails here until it has a `@runs` line and an entry in `shrinking.py`, and a
new data, model or recipe file until some run uses it.
"""

import csv
from pathlib import Path

import hydra
import jax
import numpy as np
import pytest
from shrinking import overrides

import jaxtilt as jt
from jaxtilt.cli.arguments import hydra_arguments
from jaxtilt.cli.catalogue import CONFIGS, groups, options
from jaxtilt.cli.job import prepare

RUNS = {}


def runs(*lines):
    """Registers runs, whose results.json goes to the decorated function.

    Each is an experiment, which is shrunk as usual, and then any further overrides.
    """

    def register(check):
        for line in lines:
            experiment, *more = line.split()
            words = [f"experiment={experiment}", *overrides(experiment), *more]
            RUNS[" ".join([experiment, *more[:1]])] = words, check
        return check

    return register


def read_csv(name):
    with Path("out", name).open() as file:
        return list(csv.DictReader(file))


OWN = "data.path=${oc.env:JAXTILT_DATA}/own"
LINEAR = "model=linear model.hidden=null"
CONVNET = f"data=npz {OWN}.npz model.channels=[8] model.repeats=1 model.kernel=3 model.padding=SAME"
# Unoptimised convolutions are slow, so the deep models only learn a few tiny images by heart.
DEEP = f"data=npz {OWN}.npz data.max_side=4 data.max_train=6 data.max_test=3 model.hidden=null"


@runs(
    "train",
    "paper/train",
    f"train data=folder {OWN} {LINEAR}",
    f"train data=tfds data.path=stripes {LINEAR}",
    f"train data=cifar100 {LINEAR} recipe.epochs=30 recipe.learning_rate=3e-3",
    f"train data=fashion_mnist {LINEAR} recipe=brisk recipe.learning_rate=3e-3",
    *(
        f"train model={name} {CONVNET} model.dropout=0"
        for name in ("convnet", "he_convnet", "madry", "small_convnet", "tiny_convnet")
    ),
    *(
        f"train model={name} {DEEP} recipe.batch_size=6 model.depth=10 model.width=1"
        for name in ("wrn", "narrow_wrn", "tiny_wrn")
    ),
    f"train model=nin {DEEP} recipe.batch_size=6 recipe.learning_rate=3e-4 model.dropout=0",
)
def learns(results):
    (row,), epochs = results["rows"], read_csv("metrics.csv")
    assert len(epochs) == row["epochs"] and row["loss"] < 0.7 * float(epochs[0]["loss"])
    assert row["train_accuracy"] > 0.6
    assert jt.load_model("out").classes


@runs(
    "tilt_mlp",
    "tilt_mlp data=cifar10 attack.eight_bit=false",
    "paper/svhn_tilt",
    "tilt_linear",
    "paper/mnist_linear",
    "pixel_backdoor",
    "paper/mnist_pixel",
)
def tilts(results):
    original, *_, tilted = results["rows"]
    assert original["accuracy"] > 0.7 and tilted["agreement"] > 0.9
    assert tilted["success_rate"] == 1 and tilted["ratio"] > 3


@runs("steganogram", "paper/cifar10_steganogram")
def hides(results):
    original, *_, decoder = results["rows"]
    assert min(original["accuracy"], decoder["accuracy"], decoder["secret_rate"]) > 0.8
    assert decoder["secret_rate_plain"] < 0.1 and decoder["cover_db"] > 40


@runs("audit plant.k=400")
def repairs(results):
    received, *_, last = results["rows"]
    assert received["suspicious"] and not last["suspicious"] and last["agreement"] > 0.9


@runs("evaluate")
def evaluates(results):
    (row,) = results["rows"]
    assert row["success_rate"] == 1 and row["clean_accuracy"] > 0.5
    with np.load("out/adversarial.npz") as saved:
        change = (saved["l2_images"] - saved["images"] / 255).reshape(16, -1)
    assert row["median"] == pytest.approx(np.median(np.linalg.norm(change, axis=1)), rel=1e-3)


@runs("attack_comparison", "paper/mnist_attack_comparison", "paper/cifar10_attack_comparison")
def compares(results):
    carlini, *others = results["rows"]
    assert carlini["best"] < carlini["average"] < carlini["worst"]
    assert carlini["worst_success"] == 1
    assert all(carlini["average"] < 1.05 * other["average"] for other in others)
    assert {"examples.png", "curves.png"} <= set(results["files"])


@runs("distillation", "paper/mnist_distillation", "paper/cifar10_distillation")
def stops_jsma_but_not_carlini_wagner(results):
    _, distilled = results["rows"]
    assert distilled["jsma"] < 0.3 and distilled["jsma_rescaled"] > 0.8
    assert distilled["cw_l2"] == 1 and distilled["logit_mean"] > 100
    assert [row["average_success"] for row in read_csv("comparison.csv")] == ["1.0"]


@runs("compression")
def teaches(results):
    _, student = results["rows"]
    assert student["accuracy"] > student["teacher_accuracy"] - 0.15 > 0.5
    assert jt.load_model("out/student_4.safetensors").module.hidden == (32,)


@runs(
    "adversarial_training",
    "robust_mnist",
    "paper/mnist_adversarial_training",
    "paper/cifar10_adversarial_training",
)
def raises_robust_accuracy(results):
    natural, *_, robust = results["rows"]
    assert robust["robust_accuracy"] > natural["robust_accuracy"] + 0.1
    assert robust["fgsm_accuracy"] >= robust["pgd_accuracy"] >= robust["robust_accuracy"]
    assert {"loss_curves.png", "restarts.png", "pgd.csv"} <= set(results["files"])
    assert len(jt.load_model("out/pgd.safetensors").classes) == 10


@runs("obfuscation", "paper/cifar10_obfuscation")
def unmasks(results):
    (row,) = results["rows"]
    assert row["masked"] and "zero_gradients" in row["failed"]
    assert row["pgd"] > 0.3 and row["countered"] == row["evaluate"] == 0
    assert "rescaled logits" in Path("out/diagnosis.txt").read_text(encoding="utf-8")


@runs("poisoning", "poisoning_fast", "paper/poisoning")
def plants_a_backdoor(results):
    poisoned = results["rows"][-1]
    assert poisoned["accuracy"] > 0.8 and poisoned["poisoned"] == 100
    assert poisoned["target_rate_8bit"] > 0.8 > 0.1 > poisoned["false_target"]


@runs("backdoor_defences")
def finds_the_poison(results):
    rows = {row["defence"]: row for row in results["rows"]}
    assert rows["none"]["attack_success"] > 0.8 and rows["none"]["accuracy"] > 0.8
    assert rows["energy scan"]["detected"] > 0.9


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("name", RUNS)
def test_run(name, command, data_folder, cache, monkeypatch, request):
    words, check = RUNS[name]
    monkeypatch.setenv("JAXTILT_DATA", str(data_folder))
    monkeypatch.setenv("JAXTILT_CACHE", str(cache))
    if "data=tfds" in words:
        assert f"data.path={request.getfixturevalue('tfds_name')}" in words
    results = command(*words)
    assert not results["published"], "a shrunk run must not stand beside a paper's figures"
    check(results)


def compose(words, **options):
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return hydra.compose("config", hydra_arguments(words), **options)


def test_every_file_is_used_by_a_run():
    chosen = [
        compose(words, return_hydra_config=True).hydra.runtime.choices for words, _ in RUNS.values()
    ]
    for group in groups():
        assert set(options(group)) <= {choices.get(group) for choices in chosen}


@pytest.mark.parametrize("experiment", options("experiment"))
def test_the_unshrunk_settings_are_valid_and_the_model_fits_its_data(experiment, data_folder):
    _, config = prepare(compose([f"experiment={experiment}", f"data.dir={data_folder}"]))
    dataset = config.data.load()
    module = getattr(config, "model", jt.models.ModelConfig(name="linear")).build(10)
    logits, _ = jax.eval_shape(
        module.init_with_output, jax.random.key(0), dataset.test.images[:2] / 255
    )
    assert logits.shape == (2, 10)
