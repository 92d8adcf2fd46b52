"""Paths and config files as people type and save them."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from jaxtilt.cli.arguments import hydra_arguments

LAB = Path(__file__).parent / "lab"
NAMES = [
    "mes données, v2 (final)",
    "[old] set",
    "k=10/{a}",
    "2024.10",
    "1e3",
    "it's 100% #1",
    "C:\\new\\data\\",
    "~tilde",
    "true",
]


@pytest.fixture
def settings(command, capsys):
    def check(*arguments, **keywords):
        command("--check", *arguments, **keywords)
        return yaml.safe_load(capsys.readouterr().out)

    return check


@pytest.mark.parametrize("name", NAMES)
def test_a_path_is_text(settings, name):
    keys = ("data.path", "data.dir", "checkpoint")
    found = settings("experiment=evaluate", *(f"{key}={name}" for key in keys), out=name)
    assert [found["data"]["path"], found["data"]["dir"], found["checkpoint"]] == [name] * 3
    assert found["out"] == name


def test_a_sweep_splits_a_path_at_commas_unless_it_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed = ["-m", "checkpoint=é,b", "out=c,d"]
    assert hydra_arguments(typed) == ["++checkpoint='é','b'", "++out='c,d'", "-m"]
    Path("é,b").mkdir()
    assert hydra_arguments(typed)[0] == "++checkpoint='é,b'"


def test_a_list_of_checkpoints_is_text_too(settings):
    found = settings("experiment=evaluate", "checkpoint=[é (1).onnx, 007,'a,b',1e3]")
    assert found["checkpoint"] == ["é (1).onnx", "007", "a,b", "1e3"]
    assert hydra_arguments(["-m", "runs=[a,b],[c]"])[0] == "++runs=['a','b'],['c']"


def test_a_list_takes_accents_and_a_number_takes_quotes(settings):
    found = settings("data.classes=[café, 7,a (b)]", "recipe.learning_rate='1e-4'")
    assert found["data"]["classes"] == ["café", 7, "a (b)"]
    assert found["recipe"]["learning_rate"] == 1e-4


@pytest.mark.parametrize("file", ["~/Mine.YML", "k=10/mine.yaml"])
def test_what_check_prints_is_a_settings_file(settings, tmp_path, monkeypatch, file):
    monkeypatch.setenv("HOME", str(tmp_path))
    first = settings("experiment=train", "data=npz", "data.path=a, b.npz", "recipe=quick")
    Path(file).expanduser().parent.mkdir(exist_ok=True)
    Path(file).expanduser().write_text(yaml.safe_dump(first))
    assert settings(file) == first


def test_an_experiment_file_may_come_from_notepad_and_its_module_from_here(command, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    file = Path(shutil.copytree(LAB, "mon_labo")) / "experiment" / "toy.yaml"
    text = file.read_text().replace("lab.toy", "mon_labo.toy").replace("k: 1", "k: 1e-4")
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert command("--config-dir", "mon_labo", "experiment=toy")["rows"][0]["k"] == 1e-4


@pytest.mark.slow
def test_odd_names_go_all_the_way_and_a_changed_file_is_trained_on(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("JAXTILT_CACHE", "~/my cache [é], =1")
    for shade, name in enumerate(["=A1", "<b>$\\x$[red]", "caf\udce9"]):
        (folder := Path("[mes] données, v=2", name)).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(np.full((4, 4), 100 * shade, np.uint8)).save(folder / f"{number}.PNG")
    arguments = ["experiment=train", "model=linear", "recipe.epochs=1", "data=folder"]
    arguments += ["data.path=~/[mes] données, v=2"]
    command(*arguments, out="~/run (1), é")
    assert "[mes] données, v=2" in Path("run (1), é/report.html").read_text(encoding="utf-8")
    assert list(Path("my cache [é], =1").glob("models/*/model.safetensors"))

    assert command(*arguments)["reused"] == ["model"]
    for file in folder.iterdir():
        Image.new("L", (4, 4), 201).save(file)
    assert command(*arguments)["reused"] == []
