"""The tilting experiments, through the command, on small images with known flat directions."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxtilt.core.intervals import with_interval
from jaxtilt.norms import median

MLP = ("model.hidden=[64,64]", "recipe.learning_rate=0.004", "recipe.batch_size=32")
OWN_MODEL = """
from jaxtilt import load_model

def linen_pair(path):
    model = load_model(path)
    return model.module, model.variables

def function_pair(path):
    module, variables = linen_pair(path)
    return lambda weights, images: module.apply(weights, images), variables
"""


def write_images(path, dead_row):
    """Three classes of smooth 6×6 images. Only four directions vary, but for rounding."""
    random = np.random.default_rng(0)
    labels = np.arange(448) % 3
    waves = np.cos(np.outer(np.arange(1, 5), np.arange(36) + 0.5) * np.pi / 36)
    images = 128 + (35 * np.eye(4)[labels] + random.normal(0, 6, (448, 4))) @ waves
    images = images.round().astype(np.uint8).reshape(-1, 6, 6)
    images[:, : int(dead_row)] = 0
    np.savez(
        path, x_train=images[:384], y_train=labels[:384], x_test=images[384:], y_test=labels[384:]
    )
    return "data=npz", f"data.path={path}"


@pytest.fixture
def data(tmp_path):
    return write_images(tmp_path / "flat.npz", dead_row=True)


@pytest.mark.slow
def test_tilt_mlp_with_controls_then_from_the_cache(command, tmp_path):
    data = write_images(tmp_path / "smooth.npz", dead_row=False)
    results = command(*data, *MLP, "tilt.k=[25,100]", "tilt.d=4", "tilt.controls=true")
    original, weak, strong, _, _, _, high = results["rows"]
    assert (original["model"], strong["model"], results["reused"]) == ("original", "tilted", [])
    assert original["accuracy"] > 0.95
    assert (strong["agreement"], strong["success_rate"]) == (1, 1)
    assert weak["median_l2"] / strong["median_l2"] == pytest.approx(4, rel=0.1)
    assert strong["ratio"] == pytest.approx(original["median_l2"] / strong["median_l2"])
    assert 10 < strong["ratio_low"] <= strong["ratio"] <= strong["ratio_high"]
    # On 36 pixels one grey level is a coarse step, but it keeps most of the effect.
    assert strong["median_l2"] < strong["median_l2_8bit"] < original["median_l2_8bit"] / 10
    assert original["median_l2_8bit"] == pytest.approx(original["median_l2"], rel=0.03)
    assert original["survives_rounding"] == 1
    assert high["directions"] == "high variance"
    assert high["accuracy"] < 0.8
    assert {"examples.png", "against_k.png", "weights.png"} <= set(results["files"])
    assert results["published"] == []

    again = command(*data, *MLP, "tilt.k=100", "tilt.d=4")
    assert again["reused"] == ["model", "basis"]
    assert again["rows"][1]["median_l2"] == strong["median_l2"]
    assert not Path("out/against_k.png").exists()
    assert again["rows"][0] == {name: x for name, x in original.items() if name != "directions"}
    assert len(list(Path("cache/measurements").iterdir())) == 1
    other = command(*data, *MLP, "tilt.k=100", "tilt.d=4", "attack.confidence=0.6")
    assert other["rows"][0]["median_l2"] != original["median_l2"]


@pytest.mark.slow
def test_a_sweep_over_a_hidden_layer_trains_and_fits_once(command, data):
    command("-m", *data, *MLP, "tilt.layer=Dense_1", "tilt.k=1,2", "tilt.d=1")
    jobs = [json.loads(Path("out", job, "results.json").read_text()) for job in "01"]
    assert [job["reused"] for job in jobs] == [[], ["model", "basis"]]
    assert all(job["rows"][1]["agreement"] > 0.95 for job in jobs)


@pytest.mark.slow
def test_tilt_linear_matches_the_closed_form(command, data):
    rows = command("experiment=tilt_linear", *data, "data.classes=[0,1]", "tilt.k=[50,100]")["rows"]
    assert [(row["k"], row["agreement"]) for row in rows] == [(0, 1), (50, 1), (100, 1)]
    # A reflection is 2|w·x + b| / sqrt(‖w‖² + k²) long, so the inverse square is linear in k².
    base, half, whole = (row["mirror_l2"] ** -2 for row in rows)
    assert (whole - base) / (half - base) == pytest.approx(4, rel=1e-3)
    assert rows[2]["median_l2"] == pytest.approx(rows[2]["mirror_l2"], rel=0.15)
    assert rows[2]["reverse_l2"] == pytest.approx(rows[0]["reverse_l2"], rel=0.01)


@pytest.mark.slow
def test_one_grey_level_opens_the_pixel_backdoor(command, data):
    settings = ("tilt.k=[1000,100000]", "tilt.pixel=[0,4,0]", "tilt.target=2")
    original, weak, strong = command("experiment=pixel_backdoor", *data, *MLP, *settings)["rows"]
    assert (original["one_grey_level"], strong["one_grey_level"]) == (0, 1)
    assert strong["agreement"] == 1
    assert weak["median_l2"] / strong["median_l2"] == pytest.approx(100, rel=0.05)


@pytest.mark.slow
def test_steganograms_fool_a_trained_a_saved_and_a_users_classifier(command, tmp_path, monkeypatch):
    data = write_images(tmp_path / "smooth.npz", dead_row=False)
    settings = ("experiment=steganogram", *data, "tilt.k=20", "tilt.d=[0,4]", "eight_bit=false")
    rows = command(*settings, "model=mlp", "recipe=adam", *MLP)["rows"]
    _, nothing, decoder = rows
    assert nothing["agreement"] == 1
    assert max(nothing["secret_rate"], decoder["secret_rate_plain"]) < 0.05
    assert min(decoder["secret_rate"], decoder["accuracy"]) > 0.95
    assert min(decoder["cover_db"], decoder["secret_db"]) > nothing["secret_db"] + 15

    (saved,) = tmp_path.glob("cache/models/*/model.safetensors")
    assert command(*settings, f"checkpoint={saved}")["rows"] == rows
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("stego_model.py").write_text(OWN_MODEL)
    for function in ("linen_pair", "function_pair"):
        own = (f"classifier._target_=stego_model.{function}", f"classifier.path={saved}")
        assert command(*settings, *own)["rows"] == rows
    # Some of the classes, in another order, keep the labels that the saved model gives them.
    original, *_ = command(*settings, f"checkpoint={saved}", "data.classes=[2,1]")["rows"]
    assert original["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["tilt.d=[4,37]"], "tilt.d, for a layer of 36 inputs and 512 outputs"),
        (["tilt.layer=Dense_9"], "Dense_0, Dense_1, Dense_2, Dense_3"),
        (["attack.confidence=1"], "attack.confidence"),
        (["data.path=absent.npz"], "absent.npz"),
        (["experiment=tilt_linear", "data.classes=null"], "needs two classes"),
        (["experiment=pixel_backdoor", "tilt.pixel=[0,6,0]"], "tilt.pixel's column"),
        (["experiment=pixel_backdoor", "tilt.pixel=[3,3,0]"], "try tilt.pixel=[0,0,0]"),
        (["experiment=pixel_backdoor", "tilt.target=3"], "tilt.target"),
        (["experiment=steganogram", "tilt.d=19"], "between 0 and 18"),
        (["experiment=steganogram", "checkpoint=absent"], "absent"),
        (["experiment=steganogram", "classifier._target_=no.such"], "no.such"),
    ],
)
def test_bad_values_are_refused_before_training(command, data, capsys, settings, cause):
    with pytest.raises(SystemExit) as stop:
        command(*data, *settings)
    assert stop.value.code == 1
    assert cause in capsys.readouterr().err
    assert not Path("cache/models").exists()


def test_the_interval_of_a_mean_is_the_normal_one():
    sample = np.random.default_rng(0).normal(size=2000)
    row = with_interval("x", np.mean, sample, seed=0)
    assert row["x_high"] - row["x_low"] == pytest.approx(2 * 1.96 / 2000**0.5, rel=0.1)


def test_failures_stay_infinite_in_an_interval():
    row = with_interval("x", median, np.r_[np.ones(50), np.full(51, np.inf)], seed=0)
    assert row == {"x": np.inf, "x_low": 1, "x_high": np.inf}
