"""`model._target_` names the user's own Linen module, in every experiment that trains."""

import importlib
import sys
from pathlib import Path

import pytest
from shrinking import BRISK, FEW

import jaxtilt as jt

SOURCE = """
import numpy as np
from flax import linen as nn

SCALES = np.ones(256, np.float32)

class Net(nn.Module):
    num_classes: int
    width: int = 32

    @nn.compact
    def __call__(self, images, *, training):
        x = nn.Dense(self.width, name="stem")(images.reshape(len(images), -1) * SCALES)
        x = nn.relu(nn.BatchNorm(not training, momentum=0.5)(x))
        return nn.Dense(self.num_classes, name="head")(nn.Dropout(0.1)(x, not training))

class Plain(nn.Module):
    hidden: tuple = (32,)

    @nn.compact
    def __call__(self, images):
        x = images.reshape(len(images), -1)
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(10)(x)
"""
SMALL = f"data=mnist_sample {FEW} recipe=adam {BRISK}"
NET, PLAIN = (f"{SMALL} model._target_=mynet.{name}" for name in ("Net", "Plain"))


def write(source):
    Path("mynet.py").write_text(source)
    sys.modules.pop("mynet", None)
    importlib.invalidate_caches()


@pytest.fixture
def run(command, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(SOURCE)
    yield lambda line, **options: command(*line.split(), **options)
    sys.modules.pop("mynet", None)


@pytest.mark.slow
def test_it_gets_its_settings_and_the_class_count_and_loads_again(run):
    # The experiment's own model has a `hidden`, which must not reach the class.
    results = run(f"experiment=train {NET} model.width=20 data.classes=[3,7,9]")
    assert results["config"]["model"] == {"_target_": "mynet.Net", "width": 20}
    model = jt.load_model("out", module=sys.modules["mynet"].Net(3, width=20))
    assert model.variables["params"]["head"]["kernel"].shape == (20, 3)

    settings = f"{NET} model.width=20 data.classes=[3,7,9] attack.images=32 attack.norm=linf"
    evaluated = run(f"experiment=evaluate checkpoint=out {settings} attack.epsilon=0.01", out="b")
    assert evaluated["rows"][0]["clean_accuracy"] == results["rows"][0]["accuracy"] > 0.7


@pytest.mark.slow
def test_the_cache_follows_edits_of_the_code(run):
    def is_reused(source):
        write(source)
        return run(f"experiment=train {NET} recipe.epochs=1")["reused"] == ["model"]

    assert not is_reused(SOURCE)
    assert is_reused(f"# A comment.\n{SOURCE}")
    assert not is_reused(f"{SOURCE}\nSCALES[100] = 2")
    assert not is_reused(SOURCE.replace("Dropout(0.1)", "Dropout(0.2)"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"experiment=poisoning {PLAIN}", "10 logits, but there are 11 classes"),
        (f"experiment=train {NET} model.num_classes=4", "4 logits, but there are 10 classes"),
        (f"experiment=train {NET} model.widht=4", "unexpected keyword argument 'widht'"),
        (f"experiment=train {NET} data.max_side=8", "mynet.Net fails on the images"),
        (f"experiment=train {NET} model.name=mlp", "but not both"),
        (f"experiment=pixel_backdoor {NET}", "field `hidden`"),
        ("experiment=train model._target_=mynet.Absent", "mynet.Absent"),
        ("experiment=train model._target_=collections.UserList", "only a Flax Linen module"),
    ],
)
def test_a_misfit_is_named_before_any_training(run, capsys, line, cause):
    with pytest.raises(SystemExit):
        run(line)
    assert cause in capsys.readouterr().err
    assert not Path("cache/models").exists()


@pytest.mark.slow
def test_poisoning_gives_it_a_class_more(run):
    line = f"experiment=poisoning {NET} poison.rate=0.2 signal.epsilon=3 ratios=1 clean=false"
    (row,) = run(line)["rows"]
    assert row["accuracy"] > 0.7 and row["target_rate"] > 0.8


@pytest.mark.slow
def test_adversarial_training(run):
    few = "attack.images=16 landscape.images=1 landscape.restarts=4 landscape.steps=2"
    line = f"experiment=adversarial_training {NET} {few} epsilon=0.1 methods=[natural,pgd]"
    natural, robust = run(line)["rows"]
    assert robust["robust_accuracy"] > natural["robust_accuracy"] + 0.1


@pytest.mark.slow
def test_a_teacher_and_a_student_of_two_classes(run):
    student = "student._target_=mynet.Plain student.hidden=[16]"
    results = run(f"experiment=compression {NET} {student} temperatures=4 attack.images=2")
    assert results["rows"][-1]["accuracy"] > 0.6
    model = jt.load_model("out/student_4.safetensors", module=sys.modules["mynet"].Plain((16,)))
    assert model.variables["params"]["Dense_1"]["kernel"].shape == (16, 10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [f"tilt_mlp {NET} tilt.layer=stem tilt.d=8 attack.eight_bit=false", f"pixel_backdoor {PLAIN}"],
    ids=["tilt_mlp", "pixel_backdoor"],
)
def test_tilting(run, line):
    *_, tilted = run(f"experiment={line}")["rows"]
    assert tilted["agreement"] > 0.8 and tilted["ratio"] > 3


@pytest.mark.slow
def test_the_backdoor_defences_find_its_last_layer(run):
    few = "triggers=badnets poison.rate=0.1 retrain=false tuning_epochs=1 filter_shares=0.02"
    bare, spectral, *_ = run(f"experiment=backdoor_defences {NET} {few}")["rows"]
    assert bare["attack_success"] > 0.8 and spectral["detected"] > 0.5
