"""The studies behind the manual's figures run to their end on tiny data and models."""

import csv
import sys
from functools import partial

import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.data import Dataset, Split

pytestmark = pytest.mark.slow


@pytest.fixture
def tiny_data(imported, monkeypatch):
    """Every public set becomes 8×8 generated images, enough for the studies to hold some out."""
    images, labels = imported("samples").generated(12_016, 8)
    train, test = Split(images[16:], labels[16:]), Split(images[:16], labels[:16])
    dataset = Dataset("generated", train, test, tuple("0123456789"))
    monkeypatch.setattr(jt.data, "load", lambda name: dataset)


@pytest.mark.usefixtures("tiny_data")
@pytest.mark.parametrize(
    ("part", "count", "line"),
    [("report", 4, "\nclean: 1 models"), ("repairs", 3, "\noracle: "), ("remedies", 14, "% ± ")],
)
def test_audit_study(imported, monkeypatch, tmp_path, capsys, part, count, line):
    study, out = imported("audit_study"), tmp_path / "out.csv"
    model = study.ModelConfig(name="mlp", hidden=(64,)), jt.Recipe(epochs=2), 0
    monkeypatch.setattr(study, "REPORT", [model] * (4 if part == "remedies" else 1))
    monkeypatch.setattr(study, "REMEDY_SEEDS", (0, 1))
    monkeypatch.setattr(study, "TAMPERINGS", [("tilt", 400, 8), ("spread", 25, 8)])
    monkeypatch.setattr(sys, "argv", ["audit_study", part, str(out), "--data", "cifar10"])
    study.main()
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert len(rows) == count
    assert line in capsys.readouterr().out
    assert float(rows[0 if part == "remedies" else 1]["distance"]) < 0.9


@pytest.mark.usefixtures("tiny_data")
def test_real_networks_mlp(imported, monkeypatch, capsys):
    networks = imported("real_networks")
    monkeypatch.setattr(networks, "ModelConfig", partial(networks.ModelConfig, hidden=(64,)))
    networks.mlp()
    assert "\ntilted  k=" in capsys.readouterr().out


@pytest.mark.usefixtures("tiny_data")
def test_real_networks_resnet(imported, monkeypatch, tmp_path, capsys):
    networks, random = imported("real_networks"), np.random.default_rng(0)
    monkeypatch.setattr(networks.outside_models, "blocks", lambda groups, each: [])
    monkeypatch.setattr(networks, "DECODER_STRENGTH", 32)
    np.savez(
        tmp_path / "resnet.npz",
        **{"conv1.weight": random.standard_normal((16, 3, 3, 3), np.float32) / 5},
        **{f"bn1.{name}": np.ones(16, np.float32) for name in ("weight", "running_var")},
        **{f"bn1.{name}": np.zeros(16, np.float32) for name in ("bias", "running_mean")},
        **{"linear.weight": random.standard_normal((10, 16), np.float32)},
        **{"linear.bias": np.zeros(10, np.float32)},
    )
    networks.resnet20(str(tmp_path / "resnet.npz"))
    printed = capsys.readouterr().out
    assert "\nconv1 tilted" in printed
    assert "\ndecoder filtered" in printed


def test_compare_bases(imported, monkeypatch, tmp_path, capsys):
    images = np.random.default_rng(0).integers(0, 256, (50, 16, 16, 1), np.uint8)
    np.savez(tmp_path / "own.npz", x=images, y=np.arange(50) % 2)
    dataset = jt.data.load("npz", path=tmp_path / "own.npz")
    monkeypatch.setattr(jt.data, "load", lambda name: dataset)
    imported("compare_bases").compare_tails("own")
    assert capsys.readouterr().out.splitlines()[-2].endswith("| 100% |")  # The whole space.


@pytest.mark.usefixtures("tiny_data")
def test_backdoor_study(imported, monkeypatch, tmp_path, capsys):
    models, study = imported("backdoor_models"), imported("backdoor_study")
    images, labels = jt.data.load("mnist").train
    data = Dataset(
        "generated", Split(images, labels), Split(images[:400], labels[:400]), ("a",) * 10
    )
    monkeypatch.setattr(models, "dataset", lambda name: data)
    monkeypatch.setattr(models, "EXAMPLES", {"mnist": 4000})
    monkeypatch.setattr(models, "CASES", [models.Case("tuning", "mnist", "mlp", "patch", 3, 0.2)])
    monkeypatch.setattr(sys, "argv", ["backdoor_study", str(tmp_path), str(tmp_path / "out.json")])
    study.main()
    assert "\ntuning: 1 of 1 found with the right class" in capsys.readouterr().out
