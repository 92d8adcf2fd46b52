"""Attacks in L1 on a linear model, where the best change fills the steepest values in turn."""

import jax
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt import attacks

KEY = jax.random.key(0)
random = np.random.default_rng(0)
WEIGHT = random.normal(size=48).astype(np.float32)
IMAGES = random.integers(-64, 320, (6, 48)).clip(0, 255).astype(np.uint8) / np.float32(255)
OFFSET = (IMAGES @ WEIGHT).max() + 2
LABELS = np.zeros(len(IMAGES), int)


def linear(images):
    return images @ WEIGHT - OFFSET


def exact_distance(image):
    order = np.argsort(-np.abs(WEIGHT))
    rooms = np.append(0, np.where(WEIGHT > 0, 1 - image, image)[order])
    gains = rooms * np.append(0, np.abs(WEIGHT[order]))
    return np.interp(-linear(image), gains.cumsum(), rooms.cumsum())


EXACT = np.array([exact_distance(image) for image in IMAGES])


def test_evaluate_finds_the_exact_distances():
    ratios = jt.evaluate(KEY, linear, IMAGES, LABELS, "l1").distance / EXACT
    assert 1 - 1e-5 < ratios.min() <= ratios.max() < 1.01


@pytest.mark.slow
def test_evaluate_finds_the_exact_robust_accuracy_in_eight_bits():
    shares = np.resize([0.99, 1.01], len(IMAGES))
    outcome = jt.evaluate(KEY, linear, IMAGES, LABELS, "l1", shares * EXACT, eight_bit=True)
    np.testing.assert_array_equal(outcome.success, shares > 1)
    levels = np.abs(jt.to_uint8(outcome.images).astype(int) - jt.to_uint8(IMAGES)).sum(1)
    assert (levels <= 255 * shares * EXACT).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "ratio"),
    [
        (attacks.fgsm(1.001 * EXACT, "l1"), 1.001),
        (attacks.pgd(1.01 * EXACT, "l1"), 1.01),
        (attacks.apgd(1.01 * EXACT, "l1"), 1.01),
        (attacks.fmn("l1"), 1.01),
        (attacks.deepfool("l1"), 1.05),
    ],
    ids=["fgsm", "pgd", "apgd", "fmn", "deepfool"],
)
def test_an_attack_comes_near_the_exact_distance(method, ratio):
    ratios = jt.attack(KEY, method, linear, IMAGES, jt.untargeted(LABELS)).distance / EXACT
    assert 1 - 1e-5 < ratios.min() <= ratios.max() < ratio + 1e-5
