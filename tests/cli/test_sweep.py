import json
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
def test_a_sweep_gets_one_table_and_plot(toy, launcher, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    seen = "label='${oc.env:CUDA_VISIBLE_DEVICES} for ${oc.env:SUBMITIT_LOCAL_TIMEOUT_S,ever}'"
    if launcher != "basic":
        pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    chosen = f"hydra/launcher={launcher}"
    results = toy("tilt.k=10,40", "tilt.d=3", seen, chosen, "-m", out="an été")
    gpus = ["4,6 for ever"] * 2 if launcher == "basic" else ["4 for 31536000", "6 for 31536000"]
    assert [row["label"] for row in results["rows"]] == gpus
    assert [(row["job"], row["tilt.k"], row["product"]) for row in results["rows"]] == [
        ("0", 10, 30),
        ("1", 40, 120),
    ]
    out = Path("an été")
    names = {"0", "1", "results.json", "results.csv", "report.html", "sweep.png"}
    names |= {"summary.csv", "summary.tex", "figures.npz", "sweep.pdf"}
    assert {path.name for path in out.iterdir()} - {".jaxtilt.lock"} == names
    job = json.loads((out / "1/results.json").read_text(encoding="utf-8"))
    assert job["config"]["tilt"]["k"] == [40]


@pytest.mark.slow
def test_jobs_keep_their_order_past_ten(toy):
    rows = toy("-m", "tilt.k=range(0,6)", "label=a,b")["rows"]
    assert [(row["tilt.k"], row["label"]) for row in rows] == [
        (k, label) for k in range(6) for label in "ab"
    ]


def test_a_bad_value_in_the_last_job_stops_the_first(refusal):
    assert "tilt.k must be at least 0" in refusal("-m", "tilt.k=1,2,-3")
    assert not Path("cache/started").exists()


@pytest.mark.slow
def test_a_sweep_in_which_all_fail_leaves_the_earlier_one_and_a_shorter_one_replaces_it(
    toy, refusal
):
    toy("-m", "tilt.k=1,2,3", "plot=false")
    before = {path: path.read_bytes() for path in Path("out").glob("**/results.json")}
    assert "2 of 2 jobs failed" in refusal("-m", "tilt.k=13", "seed=0,1")
    assert all(path.read_bytes() == content for path, content in before.items())

    assert [row["k"] for row in toy("-m", "tilt.k=7,8", "plot=false")["rows"]] == [7, 8]
    assert not Path("out/2").exists()
    assert Path("out/earlier/1/2/results.json").read_bytes() == before[Path("out/2/results.json")]
