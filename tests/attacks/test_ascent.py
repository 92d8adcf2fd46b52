import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.special import logit, softmax

import jaxtilt as jt

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(0.4, 0.6, (8, 30)).astype(np.float32)
WEIGHTS = RANDOM.standard_normal((30, 3)).astype(np.float32) * 3


def linear(weights, images):
    return (images - 0.5) @ weights


def test_the_fixed_step_is_the_papers_loop():
    targets = (linear(WEIGHTS, IMAGES).argmax(1) + 1) % 3
    method, goal = jt.attacks.confidence_ascent(step_size=0.05), jt.targeted(targets, 0.95)
    outcome = jt.attack(KEY, method, Partial(linear, WEIGHTS), IMAGES, goal)
    for x, target, found in zip(np.float64(IMAGES), targets, outcome.images, strict=True):
        while (p := softmax(linear(WEIGHTS, x)))[target] < 0.95:
            gradient = p[target] * (WEIGHTS[:, target] - WEIGHTS @ p)
            x = np.clip(x + 0.05 * gradient / np.linalg.norm(gradient), 0, 1)
        np.testing.assert_allclose(found, x, atol=1e-5)


@pytest.mark.parametrize("k", [1, 30, 1000])
def test_the_default_finds_the_exact_distance_at_any_scale(k):
    """The first pixel is the same in every image, so k changes no clean logit."""
    images, weights = IMAGES.copy(), WEIGHTS[:, 0].copy()
    images[:, 0], weights[0] = 0.5, k
    logits = linear(weights, images)
    goal = jt.targeted(logits < 0, confidence=0.95)
    outcome = jt.attack(KEY, jt.attacks.confidence_ascent(), Partial(linear, weights), images, goal)
    exact = (abs(logits) + logit(0.95)) / np.linalg.norm(weights)
    assert (outcome.distance >= exact * 0.9999).all()
    np.testing.assert_allclose(outcome.distance, exact, rtol=0.01)
    assert outcome.steps.max() < 12
