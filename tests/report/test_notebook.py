import dataclasses

import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt.auditing import NetworkAudit


@pytest.fixture
def outcome():
    outcome = jt.Outcome.skipped(np.zeros((3, 4, 4, 1), np.uint8), classes=2)
    outcome.success[0], outcome.distance[0], outcome.logits[0] = True, 0.25, (0, 1)
    outcome.status[0] = jt.Status.SUCCESS
    return dataclasses.replace(outcome, notes=("<b>Careful</b>",))


@pytest.fixture
def audit():
    variances = np.array([4.0, 2, 1])
    return jt.Audit(9.0, 2.0, 1 / variances, variances, variances < 2, np.ones((1, 3)))


def test_each_shows_a_table_and_a_figure_with_its_text_escaped(outcome, audit, tilt_job):
    network = NetworkAudit(None, {"<b>": audit}, {}, {"Conv_0": "it is grouped"})
    for shown, words in [
        (outcome, ["met on 1 of 3", "<td>SKIPPED</td><td>2</td>", "&lt;b&gt;Careful"]),
        (audit, ["<td>suspicious</td><td>9</td>"]),
        (network, ["<td>&lt;b&gt;</td>", "Conv_0 was not read"]),
        (tilt_job(model="<b>"), ["<td>&lt;b&gt;</td>", "<td>90.00%</td>"]),
    ]:
        html = shown._repr_html_()
        assert all(word in html for word in words)
        assert html.count("<img") == 1 and "<b>" not in html


def test_each_converts_to_a_frame(outcome, audit, tilt_job):
    pytest.importorskip("pandas")
    images = outcome.to_pandas()
    assert images[["status", "prediction", "distance"]].to_numpy().tolist() == [
        ["SUCCESS", 1, 0.25],
        *[["SKIPPED", -1, np.inf]] * 2,
    ]
    assert audit.to_pandas().query("suspect")["sensitivity"].tolist() == [1]
    assert tilt_job(l2=np.float32(0.5)).to_pandas()["l2"].tolist() == [1, 0.5]
