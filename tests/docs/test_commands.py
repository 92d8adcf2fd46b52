"""Every command in the manual runs, or is checked as far as it can be without what it needs."""

import argparse
import ast
import os
import re
import runpy
import shlex
import sys
import timeit
import tomllib

import pytest
import shrinking
from docs.examples import ROOT, WRITTEN, commands

from jaxtilt.cli import main

pytestmark = pytest.mark.usefixtures("quick_compilation")

COMMANDS = list({shlex.join(words): words for page in WRITTEN for words in commands(page)}.values())
# What may stand before the command's own arguments, and the settings that it implies.
LAUNCHERS = {
    "jaxtilt": [],
    "uv run jaxtilt": [],
    "srun jaxtilt": [],
    "python -m jaxtilt": [],
    "python scripts/run.py": [],
    "python scripts/train.py": ["experiment=train"],
}
# These bring what no shipped config has, so they run. tests/experiments runs the configs.
OWN_INPUT = re.compile(r"\.yaml$|^(-m|--config-dir)$|^(checkpoint|images|\w+\.path)=")
# These need outside weights, other hosts, a launcher, TensorFlow, or a value from the reader.
ONLY_CHECKED = re.compile(r"resnet|^distributed|^hydra/launcher=|^data=tfds$|=(FILE|FOLDER|NAME)$")
SIZE = re.compile(r"(model|recipe)[.=]|data\.(max_|hold_out)|attack\.(images|methods)=")


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_command(words, command, desk, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", sys.path[:])  # The command adds the working directory.
    for launcher, implied in LAUNCHERS.items():
        if words[: (count := len(launcher.split()))] == launcher.split():
            return check_jaxtilt(implied + words[count:], command, monkeypatch, capsys)
    check_other(words)


def check_jaxtilt(words, command, monkeypatch, capsys):
    if words == ["--help"]:
        monkeypatch.setattr(sys, "argv", ["jaxtilt", *words])
        main()
        assert "experiments:" in capsys.readouterr().out
        return
    words = [word for word in words if not word.startswith("out=")]
    only_checked = any(map(ONLY_CHECKED.search, words))
    wanted = "JAXTILT_TEST_ALL_EXAMPLES" in os.environ or any(map(OWN_INPUT.search, words))
    if launcher := [word for word in words if word.startswith("hydra")]:
        command(*launcher, "--cfg", "hydra")  # Composes the launcher's settings; submits nothing.
        assert "submitit" in capsys.readouterr().out
    command(*(word for word in words if word not in launcher), "--check")
    experiment = re.search(r"^experiment: (\S+)$", capsys.readouterr().out, re.MULTILINE)
    assert experiment
    if wanted and not only_checked:
        assert command(*shrunk(words, experiment[1]))["rows"]


def shrunk(words, module):
    """The example's own choices, with the sizes and other settings of the shrunk experiment."""
    if "." in module:  # The reader's own experiment.
        return words
    own = [word for word in words if not SIZE.match(word)]
    chosen = dict(word.split("=", 1) for word in own if "=" in word)
    if {"checkpoint", "classifier._target_"} & set(chosen):
        chosen["data.max_side"] = None  # The reader's model takes whole images.
    overrides = shrinking.overrides(chosen.get("experiment", module))
    return [*own, *(word for word in overrides if word.split("=")[0] not in chosen)]


def check_other(words):
    match words:
        case ["/usr/bin/time", "-f", _, *rest] | ["uv", "run", *rest]:
            check_other(rest)
        case ["python", "-m", "timeit", *arguments]:
            assert timeit.main(arguments) is None
        case ["python", script, *arguments]:
            check_script(ROOT / script, arguments)
        case ["pytest"] | []:
            pass  # This very run, or a bare `uv run`.
        case ["bash", script, *arguments]:
            assert all(f"\n{word})" in (ROOT / script).read_text("utf-8") for word in arguments)
        case ["uv", "sync" | "venv" | "pip", *arguments] | ["pip", "install", *arguments]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
            extras = re.findall(r"(?:--extra |\.\[)([\w,]+)", " ".join(arguments))
            assert {e for names in extras for e in names.split(",")} <= set(
                project["optional-dependencies"]
            )
            assert not any(word.startswith("jaxtilt") for word in arguments), "it is not on PyPI"
        case ["tfds-env/bin/python", "-c", code]:
            ast.parse(code)
        case _:
            pytest.fail("The tests do not know this kind of command: teach them.")


def check_script(script, arguments):
    """Runs the script until it has parsed these arguments. tests/scripts runs it to its end."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse(parser, arguments)
        parser.exit(0)

    if not arguments:
        assert script.is_file()
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(script.parent)
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(script), run_name="__main__")
