import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import yaml

from jaxtilt.cli.catalogue import options


def test_a_run_writes_the_documented_files(toy, capsys):
    results = toy("tilt.k=[2,1e-4]", "tilt.d=3")
    assert [row["product"] for row in results["rows"]] == [6, 3 * 1e-4]
    assert (results["format"], results["experiment"]) == (2, "lab.toy")
    assert results["config"]["tilt"] == {"k": [2, 1e-4], "d": 3}
    assert results["config"]["data"]["hold_out"] is None
    assert results["versions"]["jax"] == jax.__version__
    assert results["device"]["count"] == jax.device_count()
    tables = {"results.json", "results.csv", "summary.csv", "summary.tex"}
    assert set(results["files"]) == tables | {"report.html", "d3.txt"}
    assert {path.name for path in Path("out").glob("[!.]*")} == set(results["files"])
    with Path("out/results.csv").open(newline="") as file:
        assert [float(row["k"]) for row in csv.DictReader(file)] == [2, 1e-4]
    assert "0.0003" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("tilt.kk=1", "Unknown setting tilt.kk. Did you mean tilt.k?"),
        ("+tilt.kk=1", "Unknown setting tilt.kk"),
        ("++sed=1", "Did you mean seed?"),
        ("tilt.k=nan", "tilt.k must be a number; got NaN"),
        ("tilt.k=[1,inf]", "tilt.k must be finite"),
        ("tilt.k=[]", "tilt.k needs at least one value"),
        ("tilt.d=2.5", "tilt.d must be a whole number"),
        ("tilt=3", "tilt is a group of settings"),
        ("tilt.k=1,2", "--multirun"),
        ("~tilt.k", "tilt.k has no default"),
        ("data=mnsit", "mnist_sample"),
        ("data=npz", "data.path"),
        ("data.hold_out=0", "data.hold_out must be at least 1"),
        ("hydra.run.dir=x", "out="),
        ("evaluate", "experiment=evaluate"),
        ("absent.yaml", "absent.yaml"),
    ],
)
def test_bad_settings_are_named_before_anything_runs(refusal, override, cause):
    assert cause in refusal(override)
    assert not Path("cache/started").exists()
    assert not Path("out").exists()


def test_an_unusable_out_is_refused_before_anything_runs(refusal):
    Path("taken").write_text("mine")
    assert "taken is a file" in refusal(out="taken/below")
    assert not Path("cache/started").exists()


def test_a_failed_run_leaves_earlier_results(toy, refusal):
    toy()
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert refusal("tilt.k=13") == "jaxtilt: error: Thirteen is unlucky.\n"
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize("out", ["résultats d'été (1), final", "2024.10", "a=b"])
def test_any_name_works_as_out(toy, out):
    assert toy("label=café (noir)", out=out)["rows"][0]["label"] == "café (noir)"


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_own_settings_file_acts_as_overrides(toy, encoding, newline):
    text = "data: cifar10\nlabel: l'été, =1\nseed: 4\ntilt:\n  k: [1e-4, 2]\ntilt.d: 5\n"
    Path("my file.yaml").write_text(text, encoding=encoding, newline=newline)
    config = toy("seed=7", "my file.yaml")["config"]
    assert config["tilt"] == {"k": [1e-4, 2], "d": 5}
    assert (config["data"]["name"], config["label"], config["seed"]) == ("cifar10", "l'été, =1", 7)


@pytest.mark.parametrize("text", ["data: cifar10", "data: {name: cifar10}"])
def test_the_command_line_wins_over_the_file(toy, text):
    Path("mine.yaml").write_text(text)
    assert toy("mine.yaml")["config"]["data"]["name"] == "cifar10"
    assert toy("data=mnist", "mine.yaml")["config"]["data"]["name"] == "mnist"


def test_a_broken_settings_file_is_named(refusal):
    Path("broken.yaml").write_text("tilt:\n  k: [1, 2\n")
    assert "broken.yaml" in refusal("broken.yaml")


def test_only_the_first_process_writes(toy, monkeypatch):
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    assert toy() is None
    assert toy("-m", "tilt.k=1,2") is None
    assert not list(Path("out").iterdir())


@pytest.mark.slow
def test_two_processes_join_and_write_one_result(toy):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = [sys.executable, "-m", "jaxtilt", *toy.args, "out=out", "distributed.num_processes=2"]
    shared += [f"distributed.coordinator_{key}={address}" for key in ("address", "bind_address")]
    processes = [subprocess.Popen([*shared, f"distributed.process_id={n}"]) for n in range(2)]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert json.loads(Path("out/results.json").read_text())["device"]["processes"] == 2
    assert Path("cache/started").read_text() == "job\n" * 2
    assert not Path("out/earlier").exists()


@pytest.mark.parametrize("experiment", options("experiment"))
def test_every_shipped_config_fits_its_schema(command, capsys, experiment):
    needed = {"compare": ["runs=[a,b]"], "hide": ["cover=a", "secret=b"], "reveal": ["picture=a"]}
    assert command(f"experiment={experiment}", *needed.get(experiment, []), "--check") is None
    assert yaml.safe_load(capsys.readouterr().out)["out"] == "out"


def test_help_lists_the_experiments_without_loading_jax():
    script = (
        "import sys; from jaxtilt.cli import main; sys.argv[1:] = ['--help']; main();"
        "assert not {'jax', 'hydra', 'matplotlib'} & set(sys.modules)"
    )
    text = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert all(f"  {name} ".encode() in text for name in options("experiment"))


def test_a_clone_that_is_not_installed_keeps_its_results(toy, monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda **_: iter(()))
    assert toy()["versions"]["jaxtilt"] == "unknown"


@pytest.mark.parametrize("name", ["earlier", ".lock", "results.json", "report.html"])
@pytest.mark.parametrize("kind", ["file", "folder", "broken link"])
def test_whatever_is_in_the_way_is_kept_and_fails_no_run(toy, name, kind):
    (mine := Path("out", name)).parent.mkdir()
    Path("out/d2.txt").write_text("in the way")
    if kind == "broken link":
        mine.symlink_to("mine")
    else:
        file = mine / "1" if kind == "folder" else mine
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    assert toy("tilt.k=3")["rows"][0]["k"] == 3
    paths = [Path(root, file) for root, _, files in os.walk("out") for file in files]
    kept = [path.readlink().name if path.is_symlink() else path.read_text() for path in paths]
    assert {"mine", "in the way"} <= set(kept)
