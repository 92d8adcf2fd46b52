"""Evaluations in parts, on a classifier whose distances are known."""

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

from jaxtilt.data import Split
from jaxtilt.experiments.common import journal
from jaxtilt.experiments.common.model_keys import classifier_key
from jaxtilt.experiments.measures import robustness

# Each image is one grey, and the boundary is at one half.
DISTANCES = np.float32([0.02, 0.3, 0.07, 0.15, 0.01, 0.08, 0.4, 0.16])
SAMPLE = Split(np.tile(0.5 + DISTANCES[:, None, None, None], (1, 3, 3, 1)), np.ones(8, np.int32))
RADII = [0.1, 0.2, 0.05]


def brightness(middle, images):
    return 50 * (images.mean((1, 2, 3)) - middle)


def evaluate(middle=0.5):
    classifier = Partial(brightness, np.float32(middle))
    with journal.kept():
        return robustness.Evaluation(jax.random.key(0), classifier, SAMPLE).within("linf", RADII)


@pytest.fixture
def attacks(monkeypatch, tmp_path):
    """Cuts the images into two parts, and lists the ε of each evaluation. One may be Ctrl-C."""
    seen, stages = [], robustness.stages

    def counted(*arguments, **options):
        seen.append(arguments[-1])
        if seen[0] == "stop at the fourth" and len(seen) == 5:
            raise KeyboardInterrupt
        return stages(*arguments, **options)

    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(robustness, "stages", counted)
    monkeypatch.setattr(robustness, "MOST_IN_A_PART", robustness.Budget(4, 4))
    return seen


@pytest.mark.slow
def test_many_radii_share_their_work_and_carry_on_exactly(attacks, monkeypatch, tmp_path):
    whole = evaluate()
    assert list(whole) == sorted(RADII)
    for epsilon, (outcome, tallies) in whole.items():
        np.testing.assert_array_equal(outcome.success, epsilon > DISTANCES)
        np.testing.assert_array_equal([*tallies.values()][-1].fooled, outcome.success)
        assert abs(outcome.images - SAMPLE.images).max() <= epsilon + 1e-6
    assert whole[0.2].outcome.steps[DISTANCES > 0.2].all()
    assert not whole[0.1].outcome.steps[DISTANCES > 0.2].any()

    monkeypatch.setenv("JAXTILT_CACHE", str(tmp_path / "another"))
    attacks[:] = ["stop at the fourth"]
    with pytest.raises(KeyboardInterrupt):
        evaluate()
    attacks.clear()
    jax.tree.map(np.testing.assert_array_equal, evaluate(), whole)
    assert attacks == [0.1, 0.05, 0.05]

    attacks.clear()
    assert evaluate(0.6)[0.05].outcome.success.sum() >= 4
    assert len(attacks) == 6


def test_a_classifier_is_known_by_its_weights_its_code_and_its_gradients():
    def blind(middle, images):
        return brightness(middle, jax.lax.stop_gradient(images))

    def key(function, middle):
        return classifier_key(lambda images: function(np.float32([middle]), images), SAMPLE.images)

    assert key(brightness, 0.5) == key(brightness, 0.5)
    assert len({key(brightness, 0.5), key(brightness, 0.6), key(blind, 0.5)}) == 3


@pytest.mark.parametrize("count", [1, 512, 513, 10_000])
def test_parts_cover_the_images_and_have_one_size(count):
    parts = [np.arange(count)[rows] for rows in robustness._parts(count, batch=32)]
    np.testing.assert_array_equal(np.concatenate(parts), np.arange(count))
    assert np.ptp([len(part) for part in parts]) <= 1
