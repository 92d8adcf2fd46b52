import jax
import numpy as np
import pytest

import jaxtilt as jt


def framed_images():
    """The first pixel is never lit."""
    images = np.random.default_rng(0).random((60, 3, 3, 1), np.float32)
    images[:, 0, 0] = 0
    return images


@pytest.mark.parametrize("k", [0.0, 10.0, 1000.0])
def test_the_binary_tilt_keeps_logits_and_brings_the_mirror_image_closer(k):
    images, weights = framed_images(), np.linspace(0, 1, 9, dtype=np.float32)
    rows = images.reshape(60, 9)
    tilted, bias = jax.jit(jt.tilt_binary)(weights, -2.0, jt.fit_pca(images), k)
    logits = rows @ weights - 2
    np.testing.assert_allclose(rows @ tilted + bias, logits, atol=1e-5)

    mirrored = np.reshape(jt.mirror_image(tilted, bias, images), (60, 9))
    np.testing.assert_allclose(mirrored @ tilted + bias, -logits, atol=1e-4)
    exact = 2 * abs(logits) / np.hypot(np.linalg.norm(weights), k)
    np.testing.assert_allclose(np.linalg.norm(mirrored - rows, axis=1), exact, atol=1e-5)


@pytest.mark.parametrize("depth", [0, 1, 11])
@pytest.mark.parametrize(("pixel", "target"), [(0, 0), (5, 2)])
def test_the_pixel_backdoor_adds_k_times_the_pixel_to_one_logit(depth, pixel, target):
    images, model = framed_images(), jt.models.MLP(classes=3, hidden=(4,) * depth)
    variables = model.init(jax.random.key(0), images)
    expected = np.array(model.apply(variables, images))
    expected[:, target] += 50 * images.reshape(60, 9)[:, pixel]
    wider = model.clone(hidden=(5,) * depth)
    changed = jt.pixel_backdoor(variables, 50, pixel=pixel, target=target)
    np.testing.assert_allclose(wider.apply(changed, images), expected, atol=1e-5)


def test_the_order_of_freely_named_layers_is_asked_for():
    params = {name: {"kernel": np.eye(3, dtype=np.float32)} for name in ("stem", "head")}
    with pytest.raises(ValueError, match="head, stem"):
        jt.pixel_backdoor(params, 5)
    changed = jt.pixel_backdoor(params, 5, layers=["stem", "head"])
    assert changed["stem"]["kernel"].shape == (3, 4)
    assert changed["head"]["kernel"][3].tolist() == [5, 0, 0]
    with pytest.raises(ValueError, match="pixel must be between 0 and 2"):
        jt.pixel_backdoor(params, 5, pixel=3, layers=["stem", "head"])
