import os
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest
from PIL import Image

import jaxtilt as jt

SMALL = [
    "data=mnist_sample",
    "data.max_test=200",
    "model=mlp",
    "model.hidden=[128]",
]
TRAIN = ["experiment=train", *SMALL, "recipe.epochs=4", "recipe.shift=1"]
POISON = [
    "experiment=poisoning",
    *SMALL,
    "recipe=adam",
    "recipe.learning_rate=0.01",
    "ratios=[0,1]",
]

# Dies in the middle of writing the third checkpoint.
KILLED = """
import os, pathlib, signal
from jaxtilt.cli import main
from jaxtilt.experiments.common import trained

trained.CHECKPOINT_SHARE, saves, replace = float("inf"), [], pathlib.Path.replace

def die(partial, path):
    saves.extend([path] * (path.name == "checkpoint.safetensors"))
    if len(saves) == 3:
        os.truncate(partial, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, path)

pathlib.Path.replace = die
main()
"""


@pytest.mark.slow
def test_a_run_killed_in_mid_save_resumes_to_the_same_weights(command, monkeypatch, capsys):
    assert subprocess.run([sys.executable, "-c", KILLED, *TRAIN], env=os.environ).returncode == -9
    (log,) = Path("cache/models").glob("*/metrics.csv")
    assert len(log.read_text().splitlines()) == 1 + 3

    results = command(*TRAIN, out="resumed")
    assert "from epoch 3" in capsys.readouterr().err
    assert [line[0] for line in log.read_text().splitlines()[1:]] == list("1234")
    assert not list(log.parent.glob("*checkpoint*"))

    monkeypatch.setenv("JAXTILT_CACHE", "other cache")
    command(*TRAIN, out="whole")
    chex.assert_trees_all_equal(*(jt.load_model(out).variables for out in ("resumed", "whole")))
    test = jt.data.load("mnist_sample").limit(test=200).test
    assert jt.accuracy(jt.load_classifier("resumed"), *test) == results["rows"][0]["accuracy"] > 0.3


def test_a_diverged_run_is_named_and_never_cached(command, capsys):
    for _ in range(2):
        with pytest.raises(SystemExit):
            command(*TRAIN, "recipe.optimizer=sgd", "recipe.learning_rate=1e6")
        assert "diverged in epoch 1" in capsys.readouterr().err
    assert not list(Path("cache").glob("models/*/*.safetensors"))
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_study_trains_only_its_missing_models(command, capsys):
    results = command(*POISON, "recipe.epochs=15", "poison.rate=0.2")
    clean, poisoned = results["rows"]
    assert (poisoned["poisoned"], clean["target_rate"]) == (800, 0)
    assert poisoned["target_rate"] > 0.8 > 0.1 > poisoned["false_target"]

    test = jt.data.load("mnist_sample").limit(test=200).test
    corrupted = jt.load_backdoor("out/signal0.safetensors").corrupt(test.images)
    classifier = jt.load_classifier("out/redrawn_0.2_signal0.safetensors")
    assert jt.accuracy(classifier, corrupted, np.full(200, 10)) == poisoned["target_rate"]

    capsys.readouterr()
    more = command(*POISON, "recipe.epochs=15", "poison.rate=0.2", "poison.mode=[redrawn,baked]")
    assert capsys.readouterr().err.count("Training") == 1
    assert more["rows"][:2] == results["rows"]


@pytest.mark.slow
def test_an_existing_target_class_and_the_users_own_pattern(command):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)).save("my.png")
    arguments = "recipe.epochs=15", "poison.rate=0.2", "poison.target=7", "signal.path=my.png"
    clean, poisoned = command(*POISON, *arguments)["rows"]
    assert clean["target_rate"] < 0.08
    assert poisoned["target_rate"] > 0.8


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("poison.rate=1e-5", "poisons none"),
        ("poison.target=12", "no class 12"),
        ("signal.path=no.png", "no.png"),
    ],
)
def test_bad_settings_are_refused_before_training(command, capsys, setting, cause):
    with pytest.raises(SystemExit):
        command(*POISON, setting)
    assert cause in capsys.readouterr().err
    assert not Path("cache/models").exists()
