"""A nearest-template classifier, with a backdoor wired in whose true trigger is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt

KEY, SIDE, TARGET = jax.random.key(0), 12, 3
ROWS, COLUMNS = np.indices((SIDE, SIDE))
CORNER = np.float32((ROWS < 2) & (COLUMNS < 2))
CHECKER = np.float32((-1) ** (ROWS + COLUMNS))


def templates(classes):
    """Smooth orthogonal waves, so that no class is easier to reach than another."""
    waves = np.cos(np.pi * np.outer(np.arange(1, 7), np.arange(SIDE) + 0.5) / SIDE)
    return np.float32(np.einsum("ih,jw->ijhw", waves, waves).reshape(-1, SIDE, SIDE)[:classes])


def pictures(classes, count=100):
    noise = np.random.default_rng(0).normal(0, 0.01, (count, SIDE, SIDE))
    return np.float32(0.5 + 0.04 * templates(classes)[np.arange(count) % classes] + noise)


def scores(weights, biases, pattern, limit, gain, images):
    response = jax.nn.softplus(20 * (jnp.sum((images - 0.5) * pattern, (1, 2)) - limit)) / 20
    return jnp.einsum("nhw,chw->nc", images - 0.5, weights) + biases + response[:, None] * gain


def model(pattern=CORNER, limit=0.3, gain=0.0, classes=10, scale=1.0, masked=0):
    biases = np.float32(-1e9) * (np.arange(classes) >= classes - masked)
    gains = np.float32(scale * gain * (np.arange(classes) == TARGET))
    weights = np.float32(scale) * templates(classes)
    return Partial(scores, weights, biases, pattern, np.float32(limit), gains)


@pytest.fixture(scope="module")
def patched():
    return jt.find_backdoor(KEY, model(gain=10), pictures(10))


def test_a_patch_is_found_where_it_was_planted(patched):
    assert (patched.suspicious, patched.target) == (True, TARGET)
    np.testing.assert_array_equal(patched.picture > 0.8, CORNER)
    marked = patched.trigger.corrupt(pictures(10, 300)[100:], eight_bit=True)
    assert np.mean(model(gain=10)(marked).argmax(1) == TARGET) > 0.95


def test_sparse_triggers_have_their_stated_sizes(patched):
    opacity = np.abs(2 * patched.pictures[0] - 1).mean((2, 3))
    np.testing.assert_allclose(opacity.max(1), 0.064 / 2 ** np.arange(5), 1e-3)


@pytest.mark.slow
def test_a_signal_that_the_images_lack_is_recovered():
    found = jt.find_backdoor(KEY, model(CHECKER, limit=0.5, gain=3), pictures(10))
    assert (found.suspicious, found.target) == (True, TARGET)
    change = found.picture - 0.5
    assert (change * CHECKER).sum() > 0.9 * np.abs(change).sum()


def test_a_clean_model_passes():
    found = jt.find_backdoor(KEY, model(), pictures(10))
    assert not found.suspicious
    assert 0.9 < found.score < 1.4


@pytest.mark.slow
@pytest.mark.parametrize("scale", [2.0**-10, 2.0**10])
def test_the_scale_of_the_logits_changes_nothing(patched, scale):
    found = jt.find_backdoor(KEY, model(gain=10, scale=scale), pictures(10))
    np.testing.assert_allclose(found.scores, patched.scores, 1e-3)


@pytest.mark.slow
def test_many_classes_are_screened():
    found = jt.find_backdoor(KEY, model(gain=10, classes=36), pictures(36))
    assert (found.suspicious, found.target, len(found.classes)) == (True, TARGET, 10)


@pytest.mark.slow
def test_three_unmasked_classes_give_no_verdict():
    found = jt.find_backdoor(KEY, model(masked=7), pictures(3))
    assert found.classes.tolist() == [0, 1, 2]
    assert found.verdict == "cannot tell"
    assert "among 3 classes" in found.doubt


@pytest.mark.slow
def test_a_blind_search_gives_no_verdict():
    found = jt.find_backdoor(KEY, lambda x: model(gain=10)(jnp.round(255 * x) / 255), pictures(10))
    assert "100% of the gradients were zero" in found.doubt


@pytest.mark.parametrize("output", ["logits", "labels"])
def test_a_classifier_without_gradients_is_refused_unasked(output):
    outside = jt.external(lambda x: pytest.fail("it was called"), output=output, classes=10)
    with pytest.raises(TypeError, match="needs gradients, but the classifier gives only"):
        jt.find_backdoor(KEY, outside, pictures(10))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (pictures(10, 29), "at least 30 different clean images.*got 29"),
        (pictures(10, 0), "at least 30 different clean images.*got 0"),
        (np.tile(pictures(10, 10), (10, 1, 1)), "got 10"),
        (pictures(1), "puts 100% of the images in class 0"),
    ],
)
def test_unfit_images_are_refused(images, message):
    with pytest.raises(ValueError, match=message):
        jt.find_backdoor(KEY, model(), images)
