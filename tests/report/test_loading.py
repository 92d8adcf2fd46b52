import dataclasses
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.report import Bars, Failure, Figure, HeatMap, Histogram, ImageGrid, Published
from jaxtilt.report.output import folder

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMATS / "2/results/evaluate", tmp_path / "a run")


def test_everything_comes_back_and_is_redrawn_alike(tilt_job, tmp_path, command):
    random = np.random.default_rng(0)
    panels = [
        Bars(
            categories=["a"],
            series={"array": [math.inf]},
            y_label="y",
            errors={"array": [[0], [1]]},
        ),
        Histogram(samples={"mapping": random.random(9)}, x_label="x"),
        HeatMap(values=random.random((3, 450)), x_label="x", y_label="y", box=(0, 0, 1, 1)),
        ImageGrid(rows={"a": [random.random((4, 4, 3))]}, notes={"a": np.array(["é"])}),
    ]
    saved = dataclasses.replace(
        tilt_job(l2=math.inf),
        figures=[Figure("all", "Caption.", [*tilt_job().figures[0].panels, *panels])],
        per_image={"file": np.array([1, np.inf], np.float32), "a/b": np.array([True])},
        published=[Published("a", "1", "2")],
        quantities={"a": "2"},
        failures=[Failure(job="1", overrides=["k=1"], error="No.")],
    )
    folder.write(tmp_path / "run", saved)
    loaded = jt.load_results(tmp_path / "run/results.json")
    apart = {"figures", "files", "folder", "reused", "swept"}
    for name in {field.name for field in dataclasses.fields(saved)} - apart:
        np.testing.assert_equal(getattr(loaded, name), getattr(saved, name))
    assert loaded.per_image["file"].dtype == np.float32
    command("--redraw", "run", out="again")
    for name in ("all.png", "all.pdf"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_run_opens_whole(version):
    run = FORMATS / version / "results/evaluate"
    result, document = jt.load_results(run), json.loads((run / "results.json").read_bytes())
    assert (result.rows, result.summary) == (document["rows"], document["summary"])
    assert result.provenance["config"]["attack"]["norm"] == ["l2"]
    assert np.median(result.per_image["l2_distance"]) == pytest.approx(result.rows[0]["median"])
    assert result._repr_html_().count("<img") == 2


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_sweep_opens_with_its_jobs_and_is_summarised(version):
    result = jt.load_results(FORMATS / version / "results/sweep")
    accuracies = [job.rows[0]["accuracy"] for job in result.jobs.values()]
    row = result.over_seeds().rows[0]
    assert (row["seeds"], row["accuracy"]) == (2, pytest.approx(np.mean(accuracies)))
    assert row["accuracy_sd"] == pytest.approx(np.std(accuracies, ddof=1))
    assert result.figures[0].name == "sweep"
    assert len(result.failures) == (2 if version == "2" else 0)


def test_format_1_says_why_it_cannot_be_redrawn(tmp_path):
    with pytest.raises(ValueError, match="kept only their pictures"):
        jt.load_results(FORMATS / "1/results/evaluate").draw(tmp_path)


def test_loading_needs_no_heavy_library():
    code = (
        "import sys, jaxtilt as jt; jt.load_results(sys.argv[1]).to_latex(); "
        "assert not {'hydra', 'jax', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    root = FORMATS.parents[1]
    subprocess.run([sys.executable, "-c", code, FORMATS / "2/results/sweep"], check=True, cwd=root)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("results.json", lambda content: content[:200], "cut short"),
        ("results.json", lambda content: b"[1]", "not written by jaxtilt"),
        ("results.json", lambda content: content.replace(b'"rows"', b'"row"'), "damaged.*rows"),
        (
            "results.json",
            lambda content: content.replace(b'"format": 2', b'"format": 9'),
            "upgrade",
        ),
        ("figures.npz", lambda content: content[:200], "figures.npz is damaged"),
    ],
)
def test_a_damaged_run_is_refused_with_the_cause(copy, name, change, cause):
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(ValueError, match=cause):
        jt.load_results(copy)


def test_objects_are_not_unpickled(copy):
    np.savez(copy / "per_image.npz", labels=np.array([{}], object))
    with pytest.raises(ValueError, match="more than plain arrays"):
        jt.load_results(copy)


def test_a_run_opens_after_an_editor_and_without_its_arrays(copy):
    rows = jt.load_results(copy).rows
    text = (copy / "results.json").read_text(encoding="utf-8")
    (copy / "results.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (copy / "figures.npz").unlink()
    with pytest.warns(UserWarning, match=r"lost figures\.npz"):
        assert jt.load_results(copy).rows == rows


def test_a_folder_of_runs_points_to_them(copy):
    with pytest.raises(FileNotFoundError, match=r"no finished run.*a run"):
        jt.load_results(copy.parent)
