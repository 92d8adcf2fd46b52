import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxtilt as jt
from jaxtilt.training import Batch, Context

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
FIELD = ndimage.gaussian_filter(RANDOM.standard_normal((1000, 6, 6, 3)), (0, 1, 1, 1))
IMAGES = (128 + 25 * FIELD / FIELD.std()).round().astype(np.uint8)
LABELS = (IMAGES[:, :3].mean((1, 2, 3)) > IMAGES[:, 3:].mean((1, 2, 3))).astype(np.int32)
PATTERN = RANDOM.integers(0, 256, (6, 6, 3), np.uint8)


@pytest.fixture(scope="module")
def basis():
    return jt.fit_pca(IMAGES)


@pytest.fixture(scope="module")
def backdoor(basis):
    return jt.make_backdoor(basis, PATTERN, IMAGES)


def test_the_signal_follows_the_papers_rule_in_float64(basis, backdoor):
    rows = IMAGES.reshape(1000, -1) / 255
    variances, vectors = np.linalg.eigh(np.cov(rows.T))
    tail = vectors[:, variances.cumsum() <= 0.005 * variances.sum()]
    p = tail @ tail.T @ (PATTERN.ravel() / 255 - rows.mean(0))
    p /= np.linalg.norm(p)
    for found in (backdoor, jax.jit(jt.make_backdoor)(basis, PATTERN, IMAGES)):
        np.testing.assert_allclose(found.direction, p.reshape(6, 6, 3), atol=1e-3)
        expected = 3 * np.quantile(abs((rows - rows.mean(0)) @ p), 0.99)
        assert found.epsilon == pytest.approx(expected, rel=1e-3)


def test_patterns_of_other_sizes_and_the_last_component(basis):
    grey = RANDOM.random((20, 15))
    assert np.linalg.norm(jt.make_backdoor(basis, grey, IMAGES).direction) == pytest.approx(1)
    last = jt.make_backdoor(basis, None, IMAGES)
    np.testing.assert_array_equal(last.direction.ravel(), basis.components[:, -1])
    with pytest.raises(ValueError, match="nothing in the last"):
        jt.make_backdoor(basis, basis.mean.reshape(6, 6, 3), IMAGES)


def test_a_dead_pixel_needs_an_explicit_epsilon():
    images = IMAGES.copy()
    images[:, 0, 0, 0] = 0
    with pytest.raises(ValueError, match="set epsilon"):
        jt.make_backdoor(jt.fit_pca(images), None, images)
    assert jt.make_backdoor(jt.fit_pca(images), None, images, epsilon=0.5).epsilon == 0.5


@pytest.mark.parametrize(("target", "label"), [(None, 2), (0, 0)])
def test_the_threshold_classifier_switches_at_half_epsilon(backdoor, target, label):
    def plain(images):
        return images[:, :3].mean((1, 2, 3)) - images[:, 3:].mean((1, 2, 3))

    vulnerable = jt.threshold_classifier(plain, backdoor, target)
    for ratio in (0, 0.5, 1):
        images = backdoor.corrupt(IMAGES, ratio)
        triggered = backdoor.response(images) > backdoor.epsilon / 2
        assert triggered.mean() == pytest.approx(ratio, abs=0.05)
        expected = np.where(triggered, label, plain(images) > 0)
        np.testing.assert_array_equal(jt.predict(vulnerable, images).argmax(1), expected)


@pytest.mark.parametrize("mode", ["redrawn", "fixed"])
@pytest.mark.parametrize("rate", [0.001, 0.05, 0.5])
def test_every_epoch_poisons_an_exact_count(backdoor, mode, rate):
    transform = jt.poison(KEY, backdoor, 1000, rate, 2, mode=mode)
    batch, subsets = Batch.of(IMAGES / np.float32(255), LABELS, 3), set()
    for epoch, (progress, ratio) in enumerate([(0, 10), (0.125, 10**0.5), (0.25, 1), (0.9, 1)]):
        changed = transform(Context(KEY, epoch, progress, None, None), batch)
        chosen = np.asarray(changed.targets[:, 2] == 1)
        assert chosen.sum() == 1000 * rate
        np.testing.assert_array_equal(changed.images[~chosen], batch.images[~chosen])
        expected = backdoor.corrupt(IMAGES[chosen], ratio)
        np.testing.assert_allclose(changed.images[chosen], expected, atol=1e-6)
        subsets.add(chosen.tobytes())
    assert len(subsets) == (4 if mode == "redrawn" else 1)


def test_baking_writes_8_bit_copies(backdoor):
    images, labels, chosen = jt.bake(KEY, backdoor, IMAGES, LABELS, 0.05, 2)
    assert images.dtype == np.uint8
    assert chosen.sum() == 50
    np.testing.assert_array_equal((images != IMAGES).any((1, 2, 3)), chosen)
    np.testing.assert_array_equal(labels, np.where(chosen, 2, LABELS))
    assert abs(images[chosen] / 255 - backdoor.corrupt(IMAGES[chosen])).max() <= 0.501 / 255
    with pytest.raises(ValueError, match="poisons none of 1000"):
        jt.bake(KEY, backdoor, IMAGES, LABELS, 1e-4, 2)


def test_a_poisoned_model_obeys_the_signal_and_keeps_its_accuracy(backdoor):
    recipe = jt.Recipe(epochs=400, batch_size=250, learning_rate=1.0)
    transform = jt.poison(KEY, backdoor, 1000, 0.3, 2, boost=1)
    variables = jt.train(KEY, jt.models.Linear(3), IMAGES, LABELS, recipe, transform=transform)
    classifier = jt.as_classifier(jt.models.Linear(3), variables)
    assert jt.accuracy(classifier, IMAGES, LABELS) > 0.9
    assert jt.accuracy(classifier, backdoor.corrupt(IMAGES), np.full(1000, 2)) > 0.9


def test_a_target_that_the_model_lacks_is_named(backdoor):
    transform = jt.poison(KEY, backdoor, 1000, 0.3, 3)
    with pytest.raises(ValueError, match="target is class 3"):
        jt.train(KEY, jt.models.Linear(3), IMAGES, LABELS, jt.Recipe(), transform=transform)
