"""Every command in the manual runs, or is checked as far as it can be without what it needs."""

import argparse
import ast
import re
import runpy
import shlex
import subprocess
import sys
import tomllib

import pytest
import shrinking
from docs.examples import PAGES, ROOT, TORCH, commands

from jaxtilt.cli.catalogue import options

COMMANDS = list({shlex.join(words): words for page in PAGES for words in commands(page)}.values())
# These bring what no shipped config has, so they run. tests/experiments runs the configs, and
# tests/cli the sweeps.
OWN_INPUT = re.compile(
    r"\.yaml$|^--config-dir$|^(checkpoint|model\._target_|(data|classifier)\.path)="
)
# These need other hosts, a launcher, TensorFlow, or a value from the reader.
ONLY_CHECKED = re.compile(r"^distributed|^hydra/launcher=|^data=tfds$|=(FILE|FOLDER|NAME)$")
SIZE = re.compile(r"(model|recipe)[.=]|data\.(max_|hold_out)|attack\.(images|methods)=")


def arguments(words):
    """What a line gives to `jaxtilt`, less `out`. None if it is another command."""
    for launcher in (["jaxtilt"], ["uv", "run", "jaxtilt"], ["srun", "jaxtilt"]):
        if words[: len(launcher)] == launcher:
            return [word for word in words[len(launcher) :] if not word.startswith("out=")]
    return None


def mentions(pattern, words):
    return any(map(pattern.search, words))


def each(lines):
    return pytest.mark.parametrize("words", lines, ids=" ".join)


# These have no settings to check. tests/report redraws a run.
OTHERS = (None, ["--help"], ["--redraw", "runs/a"])
OURS = [words for words in map(arguments, COMMANDS) if words not in OTHERS]


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])  # The command adds the working directory.


@each([words for words in OURS if len(words) == 1 and words[0].startswith("experiment=")])
def test_an_experiment_exists(words):
    assert words[0].removeprefix("experiment=") in options("experiment")


@each([w for w in OURS if len(w) != 1 or not w[0].startswith("experiment=")])
def test_settings_are_accepted(words, command, saved, capsys):
    if launcher := [word for word in words if word.startswith("hydra")]:
        command(*launcher, "--cfg", "hydra")  # Composes the launcher's settings; submits nothing.
        assert "submitit" in capsys.readouterr().out
    # Every job of a sweep is checked, and those of further seeds add nothing.
    words = [word.replace("seed=0,1,2", "seed=0") for word in words if word not in launcher]
    assert checked(words, command, capsys)


@pytest.mark.slow
@each([w for w in OURS if mentions(OWN_INPUT, w) and not mentions(ONLY_CHECKED, w)])
def test_a_command_on_the_readers_files_runs(words, command, desk, capsys):
    assert command(*shrunk(words, checked(words, command, capsys)))["rows"]


def checked(words, command, capsys):
    """The experiment that `--check` reports."""
    command(*words, "--check")
    return re.search(r"^experiment: (\S+)$", capsys.readouterr().out, re.MULTILINE)[1]


def shrunk(words, module):
    """The example's own choices, with the sizes and other settings of the shrunk experiment."""
    if "." in module:  # The reader's own experiment.
        return words
    if any(word.startswith("model._target_=") for word in words):
        return [*words, *shrinking.FEW.split()]
    own = [word for word in words if not SIZE.match(word)]
    chosen = dict(word.split("=", 1) for word in own if "=" in word)
    if {"checkpoint", "classifier._target_"} & set(chosen):
        chosen["data.max_side"] = None  # The reader's model takes whole images.
    overrides = shrinking.overrides(chosen.get("experiment", module))
    return [*own, *(word for word in overrides if word.split("=")[0] not in chosen)]


@each([words for words in COMMANDS if arguments(words) is None])
def test_another_command(words):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    line = shlex.join(words)
    groups = set(project["dependency-groups"])
    extras = set(project["project"]["optional-dependencies"])
    assert set(re.findall(r"--group (\w+)", line)) <= groups
    assert set(re.findall(r"(?:--extra |\.\[)(\w+)", line)) <= extras
    match shlex.split(re.sub(r"^uv run (--group \w+ )?", "", line)):
        case ["python", script, *rest]:
            check_script(ROOT / script, rest)
        case ["bash", script]:
            subprocess.run(["bash", "-n", ROOT / script], check=True)
        case ["pytest", *rest]:
            check_pytest(rest, project["tool"]["pytest"]["ini_options"])
        case ["uv", "run"]:
            assert (ROOT / "uv.lock").is_file()
        case ["mkdocs", "serve"]:
            assert (ROOT / "mkdocs.yml").is_file()  # test_pages.py builds the site.
        case ["uv", "sync" | "venv" | "pip", *rest] | ["pip", "install", *rest]:
            assert not any(word.startswith("jaxtilt") for word in rest), "it is not on PyPI"
        case ["tfds-env/bin/python", "-c", code]:
            ast.parse(code)
        case _:
            pytest.fail("The tests do not know this kind of command: teach them.")


def check_pytest(words, settings):
    """The paths that it collects exist, and the markers that it selects are declared."""
    parser = argparse.ArgumentParser()
    parser.add_argument("paths", nargs="*", default=settings["testpaths"])
    parser.add_argument("-m", default="")
    given = parser.parse_args(words)
    markers = {marker.split(":")[0] for marker in settings["markers"]}
    assert all((ROOT / path).exists() for path in given.paths)
    assert set(given.m.split()) <= markers | {"not", "or", "and"}


def check_script(script, words):
    """Runs the script until it has parsed these words. tests/scripts runs it to its end."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse(parser, words)
        parser.exit(0)

    if not words or (re.search("^import torch$", script.read_text("utf-8"), re.M) and not TORCH):
        ast.parse(script.read_text("utf-8"))
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(script.parent)
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(script), run_name="__main__")
