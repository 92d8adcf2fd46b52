import dataclasses
import shutil
from pathlib import Path

import pytest

import jaxtilt as jt
from jaxtilt.report import Failure
from jaxtilt.report.comparison import compare
from jaxtilt.report.sweep import combine

FORMATS = Path(__file__).parents[1] / "formats"


def changed(job, config=(), **provenance):
    settings = job.provenance["config"] | dict(config)
    return dataclasses.replace(job, provenance=job.provenance | provenance | {"config": settings})


def test_runs_and_sweeps_join_over_the_settings_that_differ(tilt_job):
    failure = Failure(job="2", overrides=["seed=2"], error="Unlucky.")
    sweep = combine({str(seed): tilt_job(seed, 10) for seed in (0, 1)}, ["seed"], [failure])
    later = changed(tilt_job(0, 40), {"out": "elsewhere", "new_setting": 1})
    result = compare({"sweep": sweep, "b": later})
    assert "differ in seed (0, 1); tilt.k (10, 40)" in result.summary
    assert [row["run"] for row in result.rows[::2]] == ["sweep/0", "sweep/1", "b"]
    rows = result.over_seeds().rows[1::2]
    assert [(r["tilt.k"], r["seeds"], r["failed_jobs"]) for r in rows] == [(10, 2, 1), (40, 1, 0)]
    assert [figure.name for figure in result.figures] == ["sweep", "all_reached"]


def test_the_same_settings_twice_are_not_two_seeds(tilt_job):
    result = compare({"a": tilt_job(), "b": tilt_job(l2=5)})
    rows = result.over_seeds().rows[1::2]
    assert [(r["run"], r["seeds"], r["l2"]) for r in rows] == [("a", 1, 0.1), ("b", 1, 5)]


def test_a_checkpoint_that_was_replaced_is_a_difference(tilt_job):
    runs = {
        name: changed(tilt_job(seed), inputs={"net.onnx": name}) for seed, name in enumerate("ab")
    }
    assert {row["seeds"] for row in compare(runs).over_seeds().rows} == {1}


@pytest.mark.parametrize(
    ("config", "provenance", "cause"),
    [
        ({}, {"experiment": "train"}, r"different experiments \(toy and train\)"),
        ({"data": {"name": "b"}}, {}, r"different data \(data.name is a and b\)"),
        ({}, {"data_fingerprint": "2"}, "the images or labels do not"),
        ({"norm": "linf"}, {}, r"different norms \(norm is l2 and linf\)"),
    ],
)
def test_what_is_not_comparable_is_refused(tilt_job, config, provenance, cause):
    first = changed(tilt_job(), {"norm": "l2"}, data_fingerprint="1")
    with pytest.raises(ValueError, match=f"a and b cannot be compared.*{cause}"):
        compare({"a": first, "b": changed(tilt_job(), config, **provenance)})


def test_the_same_images_under_another_name_are_comparable(tilt_job):
    runs = {data: changed(tilt_job(data=data), data_fingerprint="1") for data in "ab"}
    assert "data.name (a, b)" in compare(runs).summary


def test_the_command_takes_both_formats_by_paths_as_typed(command, capsys):
    shutil.copytree(FORMATS / "1/results/evaluate", "runs/été [1]")
    shutil.copytree(FORMATS / "2/results/evaluate", "runs/007")
    command("experiment=compare", "runs=[runs/été [1]/,runs/0*,./runs/007/results.json]")
    result = jt.load_results("out")
    assert [row["run"] for row in result.rows] == ["runs/été [1]", "runs/007"]
    (panel,) = next(figure for figure in result.figures if figure.name == "all_curves").panels
    assert len(panel.curves) == 2
    with pytest.raises(SystemExit):
        command("experiment=compare", "runs=runs/007", out="runs/007")
    assert "is one of the runs" in capsys.readouterr().err
