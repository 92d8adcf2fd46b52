import pytest

from jaxtilt.report import Curve, Curves, Figure, Result


@pytest.fixture
def tilt_job():
    """Makes the result of a job like tilt_mlp's: its distance is (1 + seed) / k, times the data."""

    def make(seed=0, k=10, d=2, data="a", **changes):
        scale = len(data) * (1 + seed)
        tilted = {"model": "tilted", "k": k, "d": d, "accuracy": 0.9 - d / 100, "l2": scale / k}
        rows = [
            {"model": "original", "k": 0, "d": 0, "accuracy": 0.9 + seed / 100, "l2": scale},
            tilted | {"l2_low": 0.001, "l2_high": 9 + seed} | changes,
        ]
        curves = [
            Curve(f"{row['model']}: seed {seed}", [row["l2"]] * 2, [0, 1], style="steps")
            for row in rows
        ]
        config = {"experiment": "toy", "seed": seed, "data": {"name": data}}
        return Result(
            title="Toy",
            summary="A toy.",
            threat_model="None.",
            rows=rows,
            labels=["model", "k", "d"],
            metrics=["accuracy", "l2"],
            percent=["accuracy"],
            figures=[Figure("reached", "", [Curves(curves=curves, x_label="l2", y_label="share")])],
            provenance={
                "experiment": "toy",
                "overrides": [f"seed={seed}", f"tilt.k={k}", f"tilt.d={d}", f"data={data}"],
                "config": config | {"tilt": {"k": [k], "d": [d]}},
                "versions": {"jaxtilt": "0"},
                "device": {"count": 1, "kind": "cpu"},
                "seconds": 1,
            },
        )

    return make
