import numpy as np

from jaxtilt.report import Bars
from jaxtilt.report.sweep import combine
from jaxtilt.report.table import cells


def job(k, data):
    scale = len(data)
    return {
        "experiment": "toy",
        "overrides": ["seed=1", f"tilt.k={k}", f"data={data}"],
        "rows": [
            {"model": "original", "k": 0, "l2": scale, "accuracy": 0.5},
            {"model": "tilted", "k": k, "l2": scale / k, "l2_low": 0.001, "l2_high": 9},
        ],
        "columns": {
            "labels": ["model", "k"],
            "metrics": ["l2"],
            "percent": ["accuracy"],
            "glossary": {},
        },
        **{"threat_model": "None.", "reused": [], "config": {}, "versions": {}, "device": {}},
        "seconds": 1,
    }


def test_each_kind_of_row_becomes_a_curve_against_the_numeric_key():
    jobs = [job(k, data) for k in (40, 10) for data in ("a", "bb")]
    result, run = combine(dict(zip("0123", jobs, strict=True)), ["tilt.k", "data"])
    curves = {curve.label: curve for curve in result.figures[0].panels[0].curves}
    assert list(curves) == ["a, original", "a, tilted", "bb, original", "bb, tilted"]
    np.testing.assert_array_equal(curves["bb, tilted"].x, [10, 40])
    np.testing.assert_allclose(curves["bb, tilted"].y, [0.2, 0.05])
    assert run["overrides"] == ["-m", "seed=1", "tilt.k=40,10", "data=a,bb"]
    assert cells(result)[1][:2] == [
        ["0", "40", "a", "original", "0", "1", "50.00%"],
        ["0", "40", "a", "tilted", "40", "0.025 [0.001, 9]", ""],
    ]


def test_a_sweep_over_names_becomes_bars():
    result, _ = combine({"0": job(10, "a"), "1": job(10, "bb")}, ["data"])
    panel = result.figures[0].panels[0]
    assert isinstance(panel, Bars)
    assert panel.categories == ["a", "bb"]
    assert list(panel.series.values()) == [[1, 2], [0.1, 0.2]]
