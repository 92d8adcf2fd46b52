import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt

RANDOM = np.random.default_rng(0)
IMAGES = (0.5 + RANDOM.normal(size=(2000, 8)) * np.geomspace(0.1, 1e-4, 8)).astype("f")
PARAMS = {"fc": {"kernel": jnp.eye(8, 3), "bias": jnp.full(3, -0.5)}}


def model(params, images):
    return images @ params["fc"]["kernel"] + params["fc"]["bias"][None]


@pytest.mark.slow
def test_the_tilt_uses_up_its_budget_and_is_the_most_fragile():
    basis = jt.fit_pca(IMAGES)
    tuned = jt.strongest_tilt(model, PARAMS, "fc", basis, IMAGES, loss=0.03, d=(1, 3, 50))
    assert [trial.d for trial in tuned.trials] == [1, 3]
    assert (tuned.k, tuned.d) == min(tuned.trials, key=lambda trial: trial.distance)[:2]
    answers = model(PARAMS, IMAGES).argmax(1)
    assert jt.accuracy(Partial(model, tuned.params), IMAGES, answers) >= 0.97
    stronger = jt.tilt(PARAMS, "fc", basis, 1.5 * tuned.k, tuned.d)
    assert jt.accuracy(Partial(model, stronger), IMAGES, answers) < 0.97


def test_with_labels_only_lost_accuracy_counts():
    wrong = model(PARAMS, IMAGES).argmin(1)
    arguments = model, PARAMS, "fc", jt.fit_pca(IMAGES), IMAGES, wrong
    tuned = jt.strongest_tilt(*arguments, d=(1,), max_k=500, distance=lambda _: 1.0)
    assert 470 < tuned.k <= 500


def test_impossible_requests_are_refused():
    basis = jt.fit_pca(IMAGES)
    with pytest.raises(ValueError, match="at most d=3"):
        jt.strongest_tilt(model, PARAMS, "fc", basis, IMAGES, d=(4,))
    with pytest.raises(ValueError, match="2000 images but 1 labels"):
        jt.strongest_tilt(model, PARAMS, "fc", basis, IMAGES, [0])
    with pytest.raises(ValueError, match="no tilt"):
        jt.strongest_tilt(model, PARAMS, "fc", basis, IMAGES, loss=0, max_k=1e8)


def test_the_estimate_costs_the_accuracy_that_it_expects():
    """The labels are drawn from the model's own calibrated softmax."""
    classifier = jt.calibrate(Partial(model, PARAMS), IMAGES)
    labels = (classifier(IMAGES) + np.random.default_rng(1).gumbel(size=(2000, 3))).argmax(1)
    arguments = model, PARAMS, "fc", jt.fit_pca(IMAGES), IMAGES
    tuned = jt.strongest_tilt(*arguments, loss=0.1, d=(1,), distance=lambda _: 1.0, estimate=True)
    before, after = (jt.accuracy(Partial(model, p), IMAGES, labels) for p in (PARAMS, tuned.params))
    assert tuned.trials[0].loss == pytest.approx(0.1, abs=0.005)
    assert before - after == pytest.approx(0.1, abs=0.015)
