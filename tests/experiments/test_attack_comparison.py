"""Carlini and Wagner's table: its core on a linear model, and the command."""

import numpy as np
import pytest
from jax.tree_util import Partial

from jaxtilt.experiments.measures.comparison import ComparisonConfig, compare, summarise


def first_pixels(images):
    return images[:, 0, :4, 0]


def test_the_table_of_a_model_whose_distances_are_known(monkeypatch):
    # Two images at a time, so that the parts have to be joined.
    monkeypatch.setattr("jaxtilt.experiments.measures.comparison.COMPARED_VALUES", 2 * 3 * 48)
    images = np.full((5, 4, 4, 3), 0.5, np.float32)
    images[:, 0, :4, 0] = [0.6, 0.5, 0.4, 0.2]
    config = ComparisonConfig(images=9, methods=("cw_l0", "bim"))
    comparison = compare(Partial(first_pixels), images, np.array([0, 0, 3, 0, 0]), config)
    assert comparison.targets.tolist() == [[1, 2, 3]] * 4
    sparse, dense = comparison.rows()
    assert sparse["average"] == sparse["average_success"] == 1
    expected = {"best": 0.05, "average": 0.35 / 3, "worst": 0.2, "median": 0.1}
    assert {name: dense[name] for name in expected} == pytest.approx(expected, rel=0.02)


def test_a_table_of_failures_has_infinite_distances():
    row = summarise(np.full((3, 2), np.inf))
    assert row["best"] == row["average_low"] == row["median"] == np.inf
    assert row["best_success"] == 0


def test_a_model_that_is_always_wrong_is_refused():
    images = np.zeros((2, 4, 4, 1), np.float32)
    with pytest.raises(ValueError, match="no image right"):
        compare(first_pixels, images, np.array([1, 2]), ComparisonConfig(images=2))


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match="cw_l2"):
        ComparisonConfig(images=1, methods=("cw",))
