import dataclasses

import numpy as np
import pytest

from jaxtilt.trojans import Finding


@pytest.fixture
def finding():
    """Class 7's faint triggers gain 9, 6, 4, 3 and 2, and work at the three largest sizes."""
    gains, successes = np.full((4, 5, 4), 1.0), np.zeros((4, 5, 4))
    gains[1, :, 2], successes[1, :, 2] = [9, 6, 4, 3, 2], [1, 0.96, 0.85, 0.5, 0]
    gains[1, :, 0], successes[1, :, 0] = [6, 3, 1, 0.5, 0], [1, 0.9, 0.7, 0.3, 0]
    pictures = np.full((4, 5, 4, 2), 0.5)
    pictures[1, 1, 2] = 0.55, 0.4
    names = tuple("abcdefgh{}")
    return Finding(np.array([1, 4, 7, 8]), gains, successes, pictures, 2.0, names=names)


def test_only_confirmed_triggers_are_scored_against_the_best_other_class(finding):
    np.testing.assert_allclose(finding.contrast, [6 / 9, 0, 4, 0])
    np.testing.assert_allclose(np.log2(finding.ease), np.array([-0.41, -3.31, 0.41, -3.31]) / 4)
    assert (finding.suspicious, finding.target) == (True, 7)
    assert finding.score == pytest.approx(4 * 2 ** (0.41 / 4))


def test_the_trigger_is_the_smallest_reliable_one(finding):
    assert (finding.family, finding.success) == ("faint", 0.96)
    np.testing.assert_allclose(finding.trigger.corrupt(np.full((1, 2), 0.3)), [[0.4, 0.1]], 1e-6)
    np.testing.assert_allclose(finding.picture, [0.75, 0], atol=1e-12)


def test_it_prints_the_verdict_and_every_class(finding):
    verdict, _, first, *others = str(finding).splitlines()
    assert verdict.startswith("Suspicious: class 7 (h) scores 4.29, against a threshold of 2.00.")
    assert first.split() == ["7", "(h)", "4.29", "4.00", "1.07", "faint", "96%"]
    assert [line.split()[1] for line in others] == ["(b)", "(e)", "({)"]
    assert str(dataclasses.replace(finding, threshold=5)).startswith("No backdoor found")


def test_doubt_is_never_read_as_a_pass(finding):
    unsure = dataclasses.replace(finding, doubt="too few classes")
    assert unsure.verdict == "cannot tell"
    assert unsure.summary == "Cannot tell: too few classes."
    with pytest.raises(ValueError, match="too few classes"):
        _ = unsure.suspicious
