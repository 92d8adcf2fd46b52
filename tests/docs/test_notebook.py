"""The example notebook runs in a real kernel."""

import pytest
from docs.examples import ROOT

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")


@pytest.fixture
def notebook():
    return nbformat.read(ROOT / "examples" / "sweep.ipynb", as_version=4)


def test_it_stores_no_outputs(notebook):
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.slow
def test_it_runs_and_shows_progress_tables_and_figures(notebook, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    nbclient.execute(notebook, cwd=str(tmp_path))
    first, frame, latex, closer, losses = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    assert "sweeping" in str(first) and "Warning" not in str(first[:-1])
    assert "<table" in first[-1].data["text/html"] and "<img" in first[-1].data["text/html"]
    assert "median_l2_sd" in frame[0].data["text/html"]
    assert "toprule" in latex[0].text and "100% of the images" in closer[0].text
    assert "mlp-seed1" in losses[0].data["text/html"]
