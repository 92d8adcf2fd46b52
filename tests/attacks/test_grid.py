"""The 8-bit mode, and the bisection that it rests on."""

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt import attacks
from jaxtilt.attacks.driver.eight_bit import snap
from jaxtilt.attacks.steps.thresholds import largest

KEY = jax.random.key(0)
random = np.random.default_rng(0)
LEVELS = random.integers(-20, 275, (6, 300)).clip(0, 255).astype(np.uint8)
ORIGINS = LEVELS / np.float32(255)
WEIGHT = random.normal(size=300).astype(np.float32)
_snap = jax.jit(jax.vmap(snap, (0, 0, None, None)), static_argnums=2)


def snapped(images, norm="l2", epsilon=None):
    """The change in whole levels."""
    result = np.asarray(_snap(images, ORIGINS, jt.norms.as_norm(norm), epsilon))
    np.testing.assert_array_equal(result, np.round(result * 255) / np.float32(255))
    return np.round(result * 255) - LEVELS


@pytest.mark.parametrize("scale", [0.05, 0.3, 3, 100])
def test_each_value_goes_to_a_neighbour_and_the_effect_is_kept(scale):
    change = scale * random.normal(size=ORIGINS.shape) * (random.random(ORIGINS.shape) < 0.8)
    images = np.clip(ORIGINS + change / 255, 0, 1).astype(np.float32)
    change, levels = (images - ORIGINS) * 255, snapped(images)
    assert (np.abs(levels - change) < 1).all() and not levels[change == 0].any()
    excess = (levels * change).sum(1) - (change**2).sum(1)
    assert (excess > -1e-4 * scale**2 * 300).all() and (excess < 1.01 * np.abs(change).max(1)).all()


@pytest.mark.parametrize(("norm", "order"), [("l1", 1), ("l2", 2), ("linf", np.inf)])
@pytest.mark.parametrize("levels", [0, 0.9, 1, 2.5, 8])
def test_rounding_never_leaves_the_ball(norm, order, levels):
    change = np.sign(random.normal(size=ORIGINS.shape))
    change *= levels / np.linalg.norm(change, order, axis=1, keepdims=True)
    images = np.clip(ORIGINS + change / 255, 0, 1).astype(np.float32)
    lengths = np.linalg.norm(snapped(images, norm, np.float32(levels / 255)), order, axis=1)
    assert (lengths <= levels).all() and (lengths >= np.floor(levels) * 0.85).all()


def test_an_eight_bit_image_stays_as_it_is():
    np.testing.assert_array_equal(snapped(ORIGINS[::-1]), LEVELS[::-1].astype(int) - LEVELS)


def steep(weight, gap, images):
    return (images - ORIGINS[:1]) @ weight - gap


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [attacks.minimum_norm(), attacks.confidence_ascent(), attacks.deepfool()],
    ids=["minimum_norm", "ascent", "deepfool"],
)
def test_a_change_below_half_a_level_becomes_the_shortest_on_the_grid(method):
    free = np.where(WEIGHT > 0, LEVELS[0] < 255, LEVELS[0] > 0)
    gains = np.sort(np.abs(WEIGHT) * free)[::-1] / 255
    classifier = Partial(steep, WEIGHT, np.float32(gains[:12].sum() - gains[11] / 2))
    arguments = KEY, method, classifier, LEVELS[:1], jt.untargeted([0])
    np.testing.assert_array_equal(jt.to_uint8(jt.attack(*arguments).images), LEVELS[:1])
    outcome = jt.attack(*arguments, eight_bit=True)
    assert outcome.success[0] and round((255 * outcome.distance[0]) ** 2) in (12, 13)


def test_images_off_the_grid_are_refused_or_flagged():
    images = np.concatenate([ORIGINS[:1], ORIGINS[:1] * 0.999])
    arguments = attacks.fgsm(0.1), Partial(steep, WEIGHT, 1.0)
    with pytest.raises(ValueError, match="to_uint8"):
        jt.attack(KEY, *arguments, images, jt.untargeted([0, 0]), eight_bit=True)
    run = jax.jit(lambda x: jt.perturb(KEY, *arguments, x, jt.untargeted([0, 0]), eight_bit=True))
    outcome = run(images)
    assert outcome.status.tolist() == [jt.Status.SUCCESS, jt.Status.INVALID_INPUT]
    assert outcome.distance[0] == np.float32(25 / 255)


@pytest.mark.parametrize("scores", [np.abs(WEIGHT), np.ones(300, np.float32)], ids=["", "tied"])
def test_largest_picks_as_many_as_asked(scores):
    counts = np.array([0, 1, 7, 150, 299])
    masks = np.asarray(jax.vmap(largest, (None, 0))(scores, counts))
    np.testing.assert_array_equal(masks.sum(1), counts)
    assert all(scores[mask].min() >= 0.98 * scores[~mask].max() for mask in masks[1:])
