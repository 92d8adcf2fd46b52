import dataclasses
import itertools
import math

import numpy as np
import pytest

from jaxtilt.report import Bars, Failure, overview, seeds, table
from jaxtilt.report.sweep import combine


def sweep(jobs, swept, failures=()):
    return combine({str(number): job for number, job in enumerate(jobs)}, swept, failures)


def panels(result, name):
    return next(figure.panels for figure in result.figures if figure.name == name)


def by_label(panel):
    return {curve.label: curve for curve in panel.curves}


def test_seeds_are_repeats_of_each_setting(tilt_job):
    result = sweep([tilt_job(s, k) for s in range(3) for k in (40, 10)], ["seed", "tilt.k"])
    rows = result.over_seeds().rows
    assert [(row["tilt.k"], row["model"], row["seeds"]) for row in rows] == [
        (k, model, 3) for k in (40, 10) for model in ("original", "tilted")
    ]
    assert (rows[3]["l2"], rows[3]["l2_sd"], rows[3]["l2_high"]) == pytest.approx((0.2, 0.1, 10))
    assert not {"seed", "job"} & set(rows[0])
    assert result.over_seeds().over_seeds().rows == rows
    assert table.cells(seeds.as_shown(result)) == (
        ["model", "k", "d", "seeds", "accuracy", "l2"],
        [
            ["original", "0", "0", "3", "91.00% ± 1.00", "2 ± 1"],
            ["tilted", "40", "2", "3", "88.00% ± 0.00", "0.05 ± 0.025 [0.001, 10]"],
            ["tilted", "10", "2", "3", "88.00% ± 0.00", "0.2 ± 0.1 [0.001, 10]"],
        ],
    )
    curves = by_label(panels(result, "sweep")[1])
    assert list(curves) == ["tilted", "original"]
    np.testing.assert_allclose(curves["tilted"].x, [10, 40])
    np.testing.assert_allclose(curves["tilted"].low, [0.1, 0.025])
    np.testing.assert_allclose(curves["original"].high, [3, 3])


@pytest.mark.parametrize("repeats", [1, 2])
def test_one_seed_has_no_deviation_however_often_it_is_given(tilt_job, repeats):
    summary = sweep([tilt_job()] * repeats, ["seed"]).over_seeds()
    assert [(row["seeds"], row["l2_sd"]) for row in summary.rows] == [(1, None)] * 2
    assert "±" not in str(table.cells(summary))


def test_failed_searches_are_counted_and_not_averaged_away(tilt_job):
    jobs = [tilt_job(0, failed_searches=2), tilt_job(1, l2=math.inf, failed_searches=30)]
    result = sweep([*jobs, tilt_job(2, failed_searches=0)], ["seed"])
    summary = result.over_seeds()
    names = "l2", "l2_sd", "l2_failed", "failed_searches"
    assert [summary.rows[1][name] for name in names] == [math.inf, None, 1, 32]
    assert "1 of 3 seeds" in table.cells(summary, ["l2"])[1][1][0]
    assert "32 searches" in " ".join(table.notes(summary))
    assert r"failed\_searches" in result.to_latex() and r"$\infty$" in result.to_latex()
    assert "failed_searches" not in table.heading(tilt_job(failed_searches=0))


def test_failed_jobs_are_counted_even_where_no_seed_finished(tilt_job):
    failures = [
        Failure(job=f"j{seed}{k}", overrides=[f"seed={seed}", f"tilt.k={k}"], error="Unlucky.")
        for seed, k in ((1, 10), (0, 13), (1, 13))
    ]
    result = sweep(
        [tilt_job(0, 10), tilt_job(0, 40), tilt_job(1, 40)], ["seed", "tilt.k"], failures
    )
    rows = [row for row in seeds.as_shown(result).rows if row["model"] != "original"]
    counts = [(row["tilt.k"], row["seeds"], row["failed_jobs"]) for row in rows]
    assert counts == [(10, 1, 1), (40, 2, 0), (13, 0, 2)]
    assert "Job j013 (seed=0, tilt.k=13) failed: Unlucky." in table.notes(result)
    assert result.provenance["overrides"][-1] == "tilt.k=10,40,13"


def test_a_label_that_each_seed_finds_for_itself_is_averaged(tilt_job):
    _, tilted = (
        sweep([tilt_job(0, 10), tilt_job(1, 20), tilt_job(2, 30)], ["seed"]).over_seeds().rows
    )
    assert (tilted["seeds"], tilted["k"], tilted["k_sd"]) == (3, 20, 10)


def test_verdicts_that_differ_are_tallied(tilt_job):
    jobs = [tilt_job(seed, found=seed > 0, layer="a") for seed in range(3)]
    _, tilted = sweep(jobs, ["seed"]).over_seeds().rows
    assert (tilted["found"], tilted["layer"]) == ("no (1); yes (2)", "a")


def test_a_swept_key_survives_a_column_of_its_name(tilt_job):
    job = tilt_job()
    jobs = [
        dataclasses.replace(job, provenance=job.provenance | {"overrides": [f"model={name}"]})
        for name in ("mlp", "linear")
    ]
    rows = sweep(jobs, ["model"]).over_seeds().rows
    assert [(row["model_setting"], row["model"], row["seeds"]) for row in rows] == [
        (name, model, 1) for name in ("mlp", "linear") for model in ("original", "tilted")
    ]


def test_a_sweep_over_names_becomes_bars(tilt_job):
    result = sweep(
        [tilt_job(s, data=data) for s in (0, 2) for data in ("a", "bb")], ["seed", "data"]
    )
    panel = panels(result, "sweep")[1]
    assert isinstance(panel, Bars) and panel.categories == ["a", "bb"]
    np.testing.assert_allclose(list(panel.series.values()), [[2, 4], [0.2, 0.4]])
    np.testing.assert_allclose(panel.errors["original"][1], np.array([2, 4]) * (1 + 0.5**0.5))


def test_two_settings_give_a_heat_map_and_the_trade_off_as_jobs_or_as_lists(tilt_job):
    jobs = [tilt_job(0, k, d) for k, d in itertools.product((40, 10, 20), (2, 4, 8))]
    rows = [jobs[0].rows[0], *(job.rows[1] for job in jobs)]
    listed = overview.completed(dataclasses.replace(jobs[0], rows=rows))
    for result in (sweep(jobs, ["tilt.k", "tilt.d"]), listed):
        accuracy, distance = panels(result, "heat_map")
        assert (distance.x_ticks, distance.y_ticks) == (["10", "20", "40"], ["2", "4", "8"])
        np.testing.assert_allclose(distance.values, [[0.1, 0.05, 0.025]] * 3)
        np.testing.assert_allclose(accuracy.values[:, 0], [0.88, 0.86, 0.82])
        curves = by_label(panels(result, "trade_off")[0])
        assert list(curves) == ["d=2", "d=4", "d=8", "original"]
        np.testing.assert_allclose(
            [curves["d=4"].x, curves["d=4"].y], [[0.1, 0.05, 0.025], [0.86] * 3]
        )


def test_the_jobs_own_curves_are_averaged_over_seeds(tilt_job):
    result = sweep([tilt_job(s, k) for s in (0, 1) for k in (10, 40)], ["seed", "tilt.k"])
    curves = by_label(panels(result, "all_reached")[0])
    assert list(curves) == ["original", "tilt.k=10: tilted", "tilt.k=40: tilted"]
    original = curves["original"]
    np.testing.assert_allclose([original.x, original.y], [[1, 2], [0.5, 1]])
    np.testing.assert_allclose(original.high - original.y, [0.5**0.5, 0])
