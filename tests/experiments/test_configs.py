"""Every file in configs/ runs through the command, shrunk by overrides, and shows its effect.

A new experiment file fails here until it has a `@runs` line and an entry in `shrinking.py`, and a
new data or recipe file until some run uses it. What the overrides hide, a model's size and a
paper's settings, is compared with expected values.
"""

import csv
import operator
from pathlib import Path

import hydra
import jax
import numpy as np
import pytest
from PIL import Image
from shrinking import WITHOUT_DATA, overrides

import jaxtilt as jt
from jaxtilt.cli.arguments import hydra_arguments
from jaxtilt.cli.catalogue import CONFIGS, groups, options
from jaxtilt.cli.job import prepare

RUNS = {}
# These differ from the experiment that they build on, or from its other paper, only in values.
TWINS = {"robust_mnist", "paper/mnist_adversarial_training", "paper/mnist_distillation"}
TWINS |= {"paper/mnist_linear", "paper/mnist_pixel"}
# The other runs take longer, or vary one of these, and are slow tests.
QUICK = {"train", "train model=convnet", "tilt_mlp", "tilt_linear", "steganogram"}
QUICK |= {"audit plant.k=400", "evaluate", "attack_comparison"}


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


@runs("access")
def queries_exploit_a_tilt_better_than_transfer(results):
    rows = {(row["access"], row["basis"]): row for row in results["rows"]}
    white, scores = rows["gradients", "no"], rows["100 scores", "yes"]
    assert white["gain"] > 10 and scores["tilted"] < white["original"] / 5
    assert float(rows["transfer", "no"]["tilted"]) > 5 * scores["tilted"]


@runs(
    "train",
    "paper/train",
    f"train data=folder {OWN} {LINEAR}",
    f"train data=tfds data.path=stripes {LINEAR}",
    f"train data=cifar100 {LINEAR} recipe.epochs=30 recipe.learning_rate=3e-3",
    f"train data=fashion_mnist {LINEAR} recipe=brisk recipe.learning_rate=3e-3",
    f"train model=convnet {CONVNET} model.dropout=0",
    f"train model=he_convnet {CONVNET} model.dropout=0",
    f"train model=tiny_wrn {DEEP} recipe.batch_size=6",
    f"train model=nin {DEEP} recipe.batch_size=6 recipe.learning_rate=3e-4 model.dropout=0",
)
def learns(results):
    (row,), epochs = results["rows"], read_csv("metrics.csv")
    assert len(epochs) == row["epochs"] and row["loss"] < 0.7 * float(epochs[0]["loss"])
    assert row["train_accuracy"] > 0.6
    assert jt.load_model("out").classes


@runs(
    "tilt",
    "tilt_mlp",
    "tilt_mlp data=cifar10 attack.eight_bit=false",
    "paper/svhn_tilt",
    "tilt_linear",
    "pixel_backdoor",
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


PICTURE = "${oc.env:JAXTILT_DATA}/own/train/"


@runs(f"hide cover={PICTURE}0/0.png secret={PICTURE}1/1.png key=007 save_as=sent.webp")
def hides_a_picture(results):
    (row,), sent = results["rows"], np.asarray(Image.open("sent.webp"))
    np.testing.assert_array_equal(Image.open("out/steganogram.png"), sent)
    secret = np.asarray(Image.open(results["config"]["secret"]), float)
    error = np.mean((jt.stego.reveal(sent, "007") - secret) ** 2)
    assert row["secret_db"] == pytest.approx(10 * np.log10(255**2 / error), abs=0.01)
    assert row["cover_db"] > 34 and row["secret_db"] > 27


@runs(f"compare runs=[{Path(__file__).parents[1] / 'formats' / '1' / 'results' / 'sweep'}]")
def summarises_a_stored_sweep(results):
    (row,) = read_csv("summary.csv")
    accuracies = [job["accuracy"] for job in results["rows"]]
    assert (row["seeds"], float(row["accuracy"])) == ("2", pytest.approx(np.mean(accuracies)))
    assert float(row["accuracy_sd"]) == pytest.approx(np.std(accuracies, ddof=1))


@runs(f"reveal key=clé picture={Path(__file__).parents[1] / 'stego' / 'hidden.png'}")
def reveals_a_picture(results):
    revealed = jt.stego.reveal(np.asarray(Image.open(results["config"]["picture"])), "clé")
    np.testing.assert_array_equal(Image.open("out/secret.png"), revealed)


@runs("audit plant.k=400")
def repairs(results):
    received, *_, last = results["rows"]
    assert received["suspicious"] and not last["suspicious"] and last["agreement"] > 0.9


@runs("transfer")
def transfers(results):
    assert len(results["rows"]) == 9 and min(row["fooled"] for row in results["rows"]) > 0.5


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
    assert carlini["average"] < 1.05 * min(other["average"] for other in others)
    assert {"examples.png", "curves.png"} <= set(results["files"])


@runs("distillation", "paper/cifar10_distillation")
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


def exact_robust_accuracy(linear, images, labels, epsilon):
    """In L∞, a linear model's worst image for each rival class is a corner of the ball."""
    weights, robust = np.asarray(jax.jacobian(lambda x: linear(x[None])[0])(images[0])), []
    for image, label in zip(images, labels, strict=True):
        corners = np.clip(image + epsilon * np.sign(weights - weights[label]), 0, 1)
        robust.append((np.argmax(linear(corners), 1) == label).all())
    return np.mean(robust)


@runs(
    "adversarial_training",
    "paper/cifar10_adversarial_training",
)
def raises_robust_accuracy(results):
    natural, *_, robust = results["rows"]
    assert robust["robust_accuracy"] > natural["robust_accuracy"] + 0.1
    config = configured(results["overrides"])
    images, labels = config.data.load().limit(test=config.attack.images).test
    for row in (natural, robust):
        model = jt.load_classifier(f"out/{row['method']}.safetensors")
        exact = exact_robust_accuracy(model, images / 255, labels, config.epsilon)
        assert row["robust_accuracy"] == exact
        assert exact <= row["pgd_accuracy"] <= row["fgsm_accuracy"]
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


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in RUNS]
)
def test_run(name, command, data_folder, cache, monkeypatch, request):
    words, check = RUNS[name]
    monkeypatch.setenv("JAXTILT_DATA", str(data_folder))
    monkeypatch.setenv("JAXTILT_CACHE", str(cache))
    if "data=tfds" in words:
        assert f"data.path={request.getfixturevalue('tfds_name')}" in words
    results = command(*words)
    assert not results["published"], "a shrunk run must not stand beside a paper's figures"
    if results["experiment"] not in ("hide", "reveal", "compare"):
        assert "per_image.npz" in results["files"]
    check(results)


def compose(words, **options):
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return hydra.compose("config", hydra_arguments(words), **options)


def configured(words):
    return prepare(compose(words))[1]


@pytest.mark.slow
def test_every_file_is_used_by_a_run():
    chosen = [
        compose(words, return_hydra_config=True).hydra.runtime.choices for words, _ in RUNS.values()
    ]
    for group in set(groups()) - {"model"}:
        unused = set(options(group)) - {choices.get(group) for choices in chosen}
        assert unused == (TWINS if group == "experiment" else set())


MNIST, CIFAR = (28, 28, 1), (32, 32, 3)
# Each model file's images, its number of weights for ten classes, and its other settings.
MODELS = {
    "linear": (MNIST, 7_850, {}),
    "mlp": (MNIST, 932_362, {}),
    "convnet": (MNIST, 312_202, {"dropout": 0.5, "carlini": True}),
    "he_convnet": (MNIST, 312_202, {"dropout": 0.5, "carlini": False}),
    "madry": (MNIST, 3_274_634, {"dropout": 0, "carlini": False}),
    "small_convnet": (MNIST, 225_034, {"dropout": 0, "carlini": False}),
    "tiny_convnet": (MNIST, 108_618, {"dropout": 0, "carlini": False}),
    "nin": (CIFAR, 968_394, {"dropout": 0.5}),
    "wrn": (CIFAR, 10_961_370, {}),
    "narrow_wrn": (CIFAR, 175_066, {}),
    "tiny_wrn": (CIFAR, 77_850, {}),
}


@pytest.mark.parametrize("name", options("model"))
def test_a_model_file_builds_the_network_that_it_names(name):
    shape, size, settings = MODELS[name]
    module = configured(["experiment=train", f"model={name}"]).model.build(10)
    variables = jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, *shape), np.float32))
    assert sum(weights.size for weights in jax.tree.leaves(variables["params"])) == size
    assert {setting: getattr(module, setting) for setting in settings} == settings


CARLINI = {"recipe.epochs": 50, "recipe.optimizer": "nesterov", "recipe.learning_rate": 0.01}
CARLINI_MNIST = CARLINI | {"model.channels": (32, 64), "model.hidden": (200, 200)}
CARLINI_CIFAR = CARLINI | {"model.channels": (64, 128), "model.hidden": (256, 256)}
WRN_16_8 = {"data.name": "cifar10", "model.depth": 16, "model.width": 8}
TANAY = WRN_16_8 | {"recipe.epochs": 200, "recipe.milestones": (80, 160), "recipe.shift": 3}
# What sets each paper's run apart, and shrinking overrides.
PAPERS = {
    "paper/train": TANAY,
    "paper/poisoning": TANAY | {"signal.count": 5, "poison.rate": (0.5, 0.01, 0.001, 0.0001)},
    "paper/svhn_tilt": {"data.extra": True, "recipe.learning_rate": 1e-4, "tilt.k": (40,)},
    "paper/mnist_linear": {"data.name": "mnist", "data.classes": (3, 7)},
    "paper/mnist_pixel": {"data.name": "mnist", "model.hidden": (512, 512, 512)},
    "paper/cifar10_steganogram": {"data.name": "cifar10", "tilt.d": (0, 16, 64, 256, 1024)},
    "paper/mnist_attack_comparison": CARLINI_MNIST | {"data.name": "mnist", "attack.images": 1000},
    "paper/cifar10_attack_comparison": CARLINI_CIFAR | {"data.name": "cifar10"},
    "paper/mnist_distillation": CARLINI_MNIST | {"data.name": "mnist", "attack.budget": 112},
    "paper/cifar10_distillation": CARLINI_CIFAR | {"data.name": "cifar10"},
    "paper/mnist_adversarial_training": {
        **{"data.name": "mnist", "model.hidden": (1024,), "recipe.batch_size": 50},
        **{"epsilon": 0.3, "inner.steps": 40, "inner.step_size": 0.01},
    },
    "paper/cifar10_adversarial_training": {
        **{"data.name": "cifar10", "model.depth": 34, "model.width": 10, "inner.steps": 7},
        "epsilon": pytest.approx(8 / 255, 1e-4),
        "inner.step_size": pytest.approx(2 / 255, 1e-4),
    },
    "robust_mnist": {"data.name": "mnist", "model.carlini": False, "inner.steps": 15},
    "paper/cifar10_obfuscation": WRN_16_8 | {"epsilon": 0.031, "defence.bits": 3},
}


def test_every_paper_and_twin_has_its_expected_settings():
    papers = {name for name in options("experiment") if name.startswith("paper/")}
    assert PAPERS.keys() == papers | TWINS


@pytest.mark.parametrize("experiment", sorted(set(options("experiment")) - WITHOUT_DATA))
def test_the_unshrunk_settings_are_right_and_the_model_fits_its_data(experiment, data_folder):
    config = configured([f"experiment={experiment}", f"data.dir={data_folder}"])
    for setting, value in PAPERS.get(experiment, {}).items():
        assert operator.attrgetter(setting)(config) == value, setting
    dataset = config.data.load()
    module = getattr(config, "model", jt.models.ModelConfig(name="linear")).build(10)
    logits, _ = jax.eval_shape(
        module.init_with_output, jax.random.key(0), dataset.test.images[:2] / 255
    )
    assert logits.shape == (2, 10)
