"""Faults round a run. Those in training are in tests/experiments."""

import gc
import signal
import sys
import time
from pathlib import Path

import pytest

from jaxtilt.report.drawing import panels
from jaxtilt.report.output import page, terminal


def test_a_closed_pipe_loses_no_results(toy, refusal, monkeypatch):
    def closed(result):
        raise BrokenPipeError

    monkeypatch.setattr(terminal, "show", closed)
    refusal()
    assert Path("out/results.json").exists()


def test_an_ascii_terminal_takes_any_name(toy, monkeypatch):
    with Path("log").open("w", encoding="ascii") as log:
        monkeypatch.setattr(sys, "stdout", log)
        toy("label=ε")
    assert "ε" in Path("log").read_text(encoding="utf-8")


def dropped_interrupt(*arguments):
    """Ctrl-C during a garbage collection callback, which Python ignores."""

    def callback(phase, details):
        gc.callbacks.remove(callback)
        raise KeyboardInterrupt

    gc.callbacks.append(callback)
    gc.collect(0)
    for _ in range(2000):
        time.sleep(0.01)


@pytest.fixture
def interruptible():
    """A process that a shell started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    ("module", "name", "sweep"), [(page, "render", []), (panels, "png", ["-m", "tilt.k=1,2"])]
)
def test_ctrl_c_while_writing_changes_nothing(toy, monkeypatch, capsys, module, name, sweep):
    toy()
    before = {path: path.read_bytes() for path in Path("out").glob("[!.]*")}
    monkeypatch.setattr(module, name, dropped_interrupt)
    with pytest.raises(SystemExit, match="130"):
        toy(*sweep)
    assert capsys.readouterr().err == "jaxtilt: interrupted.\n"
    assert {path: path.read_bytes() for path in Path("out").glob("[!.]*")} == before
