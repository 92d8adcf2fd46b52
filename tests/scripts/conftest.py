import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import shrinking

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Small stand-ins for the public data, and an empty cache."""
    root = tmp_path_factory.mktemp("scripts")
    shrinking.write_data(root / "data")
    return os.environ | {
        "JAXTILT_DATA": str(root / "data"),
        "JAXTILT_CACHE": str(root / "cache"),
        "JAX_PLATFORMS": "cpu",
    }


@pytest.fixture
def script(environment, tmp_path):
    """Runs `python scripts/NAME.py ARGUMENTS` in `tmp_path`, and returns what it printed."""

    def run(name, *arguments, status=0):
        words = [sys.executable, SCRIPTS / f"{name}.py", *arguments]
        done = subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def imported(monkeypatch, tmp_path):
    """Imports a script as a module, so that a test can shrink what has no option."""
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path / "cache"))
    return importlib.import_module
