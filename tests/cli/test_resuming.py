"""A sweep that is run again. Evaluations that carry on are in tests/experiments."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest

import jaxtilt as jt
from jaxtilt.cli import finished, inputs, main, sweep
from jaxtilt.cli.composition import compose
from jaxtilt.cli.job import Job
from jaxtilt.experiments.common import caching

LAB = Path(__file__).parent / "lab"
SWEEP = "-m", "tilt.k=1,2,3", "plot=false"


def stop_at(k, start):
    Path("stop").write_text(str(k))
    with pytest.raises(SystemExit, match="130"):
        start()


def test_finished_jobs_are_skipped_after_ctrl_c(toy, starts):
    stop_at(3, lambda: toy(*SWEEP))
    assert starts() == 3 and not Path("out/results.json").exists()
    assert [row["product"] for row in toy(*SWEEP)["rows"]] == [2, 4, 6]
    assert starts() == 1
    assert Path("out/0/d2.txt").read_text() == "extra"
    assert not list(Path("out").glob(".sweep-*"))


@pytest.mark.slow
def test_without_out_the_stopped_sweep_is_found_and_a_whole_one_is_not(toy, starts, monkeypatch):
    def start():
        monkeypatch.setattr(sys, "argv", ["jaxtilt", *toy.args, *SWEEP])
        main()

    stop_at(3, start)
    next(Path("runs").iterdir()).rename("runs/yesterday")
    starts(), start()
    (only,) = Path("runs").iterdir()
    assert starts() == 1 and len(jt.load_results(only).rows) == 3
    start()
    assert starts() == 3


def test_a_failed_job_loses_no_other_and_is_retried_alone(toy, refusal, starts):
    words = "-m", "tilt.k=1,13,3", "plot=false"
    assert "job 1: ValueError: Thirteen is unlucky." in refusal(*words)
    result = jt.load_results("out")
    assert [row["k"] for row in result.rows] == [1, 3]
    assert [failure.job for failure in result.failures] == ["1"]
    assert "toy.py" in Path("out/1/error.txt").read_text()

    Path("lucky").touch(), starts()
    assert [row["k"] for row in toy(*words)["rows"]] == [1, 13, 3]
    assert starts() == 1 and not jt.load_results("out").failures


def attempt(staging, *words):
    """Runs one job of a sweep that never ends."""
    words = ["~experiment", "+experiment@_global_=toy", "out=out", "++label=mine.txt", *words]
    job = Job.of(compose(words, LAB), words)
    assert sweep.run_job(job.at(Path("out", sweep.STAGING + staging, "0"))) is None


def edit_keeping_size_and_time(path):
    before = Path(path).stat()
    Path(path).write_text("2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "nothing": lambda _: None,
    "a file": lambda _: edit_keeping_size_and_time("mine.txt"),
    "a public set": lambda _: Path("data/mnist_sample/batch").write_text("22"),
    "own code": lambda _: Path("own_helper.py").write_text("2"),
    "a version": lambda patch: patch.setattr(caching, "versions", lambda: {"jaxtilt": "9"}),
    "a result": lambda _: Path("out/.sweep-a/0/results.csv").write_text("label"),
    "a lost file": lambda _: Path("out/.sweep-a/0/d2.txt").unlink(),
    "the receipt": lambda _: Path("out/.sweep-a/0", finished.RECEIPT).write_text('{"key": "'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_stale_or_damaged_work_is_done_again(change, starts, monkeypatch):
    Path("data/mnist_sample").mkdir(parents=True)
    for name in ("mine.txt", "data/mnist_sample/batch", "own_helper.py"):
        Path(name).write_text("1")
    monkeypatch.setenv("JAXTILT_DATA", "data")
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("own_helper")
    attempt("a")
    del sys.modules["own_helper"]
    CHANGES[change](monkeypatch)
    attempt("b")
    assert starts() == (1 if change == "nothing" else 2)


def test_a_setting_is_part_of_the_key_and_a_live_sweep_is_left_alone(starts):
    attempt("a"), attempt("b", "++tilt.d=3")
    assert starts() == 2
    shutil.copytree("out/.sweep-a", "out/.sweep-live")
    with sweep.claimed(Path("out/.sweep-live")):
        attempt("c")
        sweep.finish(Path("out/.sweep-c"), ["out=out"], [], lambda *_: None)
    assert {path.name for path in Path("out").iterdir()} == {".sweep-b", ".sweep-live"}


def test_a_folder_that_links_to_itself_has_a_state(toy):
    Path("photos").mkdir(), Path("photos/loop").symlink_to(".")
    words = ["data=folder", "data.path=photos"]
    config = Job.of(compose(words), words).config
    before = inputs.states(config)
    Path("photos/new.png").touch()
    assert inputs.states(config) != before
