"""The accelerator check runs on a CPU, and notices what it is meant to."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from jax.tree_util import Partial


@pytest.fixture
def results(script, tmp_path):
    def run(*parts):
        script("check_accelerator", "--out", "out.json", "--only", *parts)
        found = json.loads((tmp_path / "out.json").read_text("utf-8"))["parts"]
        return [found[part]["records"] for part in parts]

    return run


@pytest.mark.slow
def test_verdicts_hold_on_a_cpu(results):
    (verdicts,) = results("verdicts")
    assert all(record["agrees"] for record in verdicts)
    assert {record.get("model", record["check"]) for record in verdicts} == {
        *("MLP", "tilted MLP", "ConvNet"),
        *("PCA tail", "decoder"),
    }
    attacked = [record for record in verdicts if "successes" in record]
    assert len(attacked) == 6
    assert all(record["successes"] > 0 for record in attacked)


@pytest.mark.slow
def test_every_timing_is_made_or_said_to_be_missing(results):
    parts = "attacks", "training", "pca"
    found = zip(parts, results(*parts), strict=True)
    named = {part: {record["name"]: record for record in records} for part, records in found}
    assert None not in named["attacks"]["jaxtilt evaluate l2"]["distances"]
    assert named["attacks"].keys() >= {"adv-lib DDN-100", "pyautoattack AutoAttack"}
    assert named["training"].keys() == {"jaxtilt", "pytorch-tuned"}
    assert named["pca"]["jaxtilt"]["excess"] == pytest.approx(1, abs=0.01)
    assert all("first" in r or "missing" in r for part in named.values() for r in part.values())


def test_a_part_that_fails_or_hangs_loses_no_other(imported, monkeypatch, tmp_path):
    check = imported("check_accelerator")
    bodies = {"verdicts": "exit(1)", "attacks": "time.sleep(600)", "training": "", "pca": ""}
    for part, body in bodies.items():
        code = f"import pathlib, sys, time\npathlib.Path(sys.argv[1]).write_text('[1]')\n{body}"
        (tmp_path / part).write_text(code, "utf-8")
    monkeypatch.setattr(check, "commands", lambda part, *rest: [[tmp_path / part, rest[-1]]])
    monkeypatch.setattr(check, "backend", lambda: "gpu")
    monkeypatch.setitem(check.LIMITS, "attacks", 0)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr(sys, "argv", ["check", "--out", str(tmp_path / "out.json")])
    with pytest.raises(SystemExit, match="True"):
        check.main()
    parts = json.loads((tmp_path / "out.json").read_text("utf-8"))["parts"]
    statuses = [part["status"] for part in parts.values()]
    assert statuses == ["failed", "ran out of time", "passed", "passed"]
    assert parts["verdicts"]["records"] == parts["pca"]["records"] == [1]


@pytest.mark.parametrize(
    ("clean", "found", "distance", "fault"),
    [
        (0.25, 0.625, 0.375, None),
        (0.25, 0.375, 0.125, "not_fooled"),
        (0.25, 0.875, 0.625, "out_of_bounds"),
        (0.25, 0.625, 0.25, "other_distance"),
        (0.625, 0.75, 0.125, "missed_clean_error"),
    ],
)
def test_a_false_verdict_is_noticed(imported, clean, found, distance, fault):
    verdicts, pixel = imported("check_verdicts"), np.ones((1, 1, 1, 1), np.float32)
    above_half = Partial(lambda x: (x[:, 0, 0] - 0.5) * np.float32([[-1, 1]]))
    subject = verdicts.Subject(above_half, clean * pixel, np.array([0]))
    outcome = SimpleNamespace(images=found * pixel, success=[True], distance=np.array([distance]))
    record = verdicts.judged_again(subject, outcome, np.inf, epsilon=0.5)
    assert record.pop("agrees") == (fault is None)
    assert {name for name, count in record.items() if count} == {"successes", fault} - {None}
