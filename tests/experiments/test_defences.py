"""The three experiments on defences, at their smallest."""

import csv
from pathlib import Path

import pytest

import jaxtilt as jt

LINEAR = ["data.max_train=500", "data.max_test=32", "model=linear", "attack.images=16"]


def test_adversarial_training_raises_robust_accuracy(command):
    results = command(
        "experiment=adversarial_training",
        *LINEAR,
        "methods=[natural,pgd]",
        "epsilon=0.1",
        "landscape.images=2",
        "landscape.restarts=4",
    )
    natural, robust = results["rows"]
    assert robust["robust_accuracy"] > natural["robust_accuracy"] + 0.2
    assert robust["fgsm_accuracy"] >= robust["pgd_accuracy"] >= robust["robust_accuracy"]
    assert {"loss_curves.png", "restarts.png", "pgd.csv"} <= set(results["files"])
    assert jt.load_model("out/pgd.safetensors").image_shape == (28, 28, 1)


def test_distillation_stops_jsma_but_not_carlini_wagner(command):
    results = command(
        "experiment=distillation",
        *LINEAR,
        "recipe.learning_rate=1",
        "temperatures=100",
        "attack.norms=l2",
        "comparison.images=2",
        "comparison.targets=8",
        "comparison.methods=cw_l2",
    )
    distilled = results["rows"][1]
    assert distilled["jsma"] < 0.3 and distilled["jsma_rescaled"] > 0.8
    assert distilled["cw_l2"] == 1 and distilled["logit_mean"] > 100
    with Path("out/comparison.csv").open() as file:
        assert [row["average_success"] for row in csv.DictReader(file)] == ["1.0"]


def test_obfuscation_reports_the_diagnosis_and_the_counter(command):
    results = command("experiment=obfuscation", *LINEAR, "defences=saturation", "epsilon=0.3")
    (row,) = results["rows"]
    assert row["masked"] and "zero_gradients" in row["failed"]
    assert row["pgd"] > 0.3 and row["countered"] == row["evaluate"] == 0
    assert "rescaled logits" in Path("out/diagnosis.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["experiment=adversarial_training", "epsilon=8"], "grey levels"),
        (["experiment=adversarial_training", "methods=[pgd,pgd]"], "each once"),
        (["experiment=distillation", "recipe.temperature=5"], "temperatures"),
        (["experiment=obfuscation", "defence.components=1000"], "at most 784"),
    ],
)
def test_bad_settings_end_the_command_before_training(command, capsys, arguments, message):
    with pytest.raises(SystemExit):
        command(*arguments)
    assert message in capsys.readouterr().err and not Path("cache/models").exists()
