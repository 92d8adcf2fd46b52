import functools
import os
from pathlib import Path

import pytest

import jaxtilt as jt

HERE = Path(__file__).parent


@pytest.fixture
def toy(command, monkeypatch):
    """The command, set to an experiment of the user's own that trains nothing."""
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
    return functools.partial(command, "--config-dir", str(HERE / "lab"), "experiment=toy")


@pytest.fixture
def starts(toy):
    """Gives the number of toy jobs that have started since it was last called."""

    def count():
        log = Path("cache/started")
        lines = len(log.read_text().splitlines()) if log.exists() else 0
        log.unlink(missing_ok=True)
        return lines

    return count


@pytest.fixture
def run(toy):
    """`jaxtilt.run` on the toy experiment."""
    return functools.partial(jt.run, "toy", config_dir=HERE / "lab")


@pytest.fixture
def refusal(toy, capsys):
    """Runs the toy experiment, expecting it to fail, and returns the message."""

    def run(*arguments, **keywords):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            toy(*arguments, **keywords)
        message = capsys.readouterr().err
        assert stop.value.code == 1
        assert "Traceback" not in message
        return message

    return run
