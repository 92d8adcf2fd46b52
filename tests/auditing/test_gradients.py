import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt.auditing.normals import boundary_normals


def linear(weights, images):
    return (images.reshape(len(images), -1) - 0.5) @ weights


def gaussian(axes):
    draws = np.random.default_rng(0).normal(size=(128, 64)) * np.sqrt(axes.variances)
    return np.clip(0.5 + draws, 0, 1).astype("f").reshape(-1, 8, 8, 1)


def test_on_a_linear_model_the_score_is_the_ratio_of_distances(axes):
    weights = np.zeros(64, "f")
    weights[[0, 63]] = 3, 30
    found = jt.audit_model(Partial(linear, weights), gaussian(axes), axes)
    assert found.score == pytest.approx(np.hypot(3, 30) / 3 * np.sqrt(63 / 64), rel=1e-3)
    assert found.suspicious and found.suspects[63] and not found.suspects[0]
    assert abs(found.directions[0, 7, 7, 0]) == pytest.approx(1)
    np.testing.assert_allclose(found.spectrum, weights / np.hypot(3, 30), atol=1e-5)


def test_a_rival_is_found_among_many_classes(axes):
    weights = np.zeros((64, 100), "f")
    weights[:4] = np.random.default_rng(0).normal(size=(4, 100))
    weights[63, 77] = 1e3
    images = gaussian(axes)[:16]
    images[:, 7, 7] = 0.49
    normals = boundary_normals(Partial(linear, weights), images, jax.random.key(0))
    scores = linear(weights, images)
    gap = np.linalg.norm(weights[:, scores.argmax(1)] - weights[:, [77]], axis=0)
    expected = gap / (scores.max(1) - scores[:, 77])
    assert (scores.argmin(1) == 77).all()
    lengths = np.linalg.norm(normals.reshape(16, 9, -1), axis=2)
    assert np.isclose(lengths, expected[:, None], rtol=1e-3).any(1).mean() > 0.5


def test_responding_to_every_direction_alike_is_no_tilt(axes):
    assert jt.audit_model(Partial(linear, np.ones(64, "f")), gaussian(axes), axes).score < 1.01


def test_a_clean_model_passes(digits):
    found = jt.audit_model(digits.classifier, digits.images, digits.basis)
    assert not found.suspicious and not found.suspects.any()
    assert found.directions.shape == (0, 28, 28, 1)


def test_the_decoder_is_found_and_filtered_out(digits):
    decoded = jt.stego.contaminate(digits.classifier, digits.basis, k=100.0, d=32)
    found = jt.audit_model(decoded, digits.images, digits.basis)
    assert found.score > 10 and found.suspects[-32:].all()
    guarded = jt.filtered(decoded, digits.basis, found.suspects)
    cover, secret = digits.images[:100], digits.images[100:200]
    hidden = jt.stego.encode(digits.basis, cover, secret, k=100.0, d=32)
    answers = jt.predict(digits.classifier, hidden).argmax(1)
    assert jt.accuracy(decoded, hidden, answers) < 0.8
    assert jt.accuracy(guarded, hidden, answers) >= 0.98


def test_the_pixel_backdoor_is_found_although_its_relu_has_no_gradient_at_the_data(digits):
    wider = digits.module.clone(hidden=(65,))
    classifier = jt.as_classifier(wider, jt.pixel_backdoor(digits.variables, k=200.0))
    found = jt.audit_model(classifier, digits.images, digits.basis)
    assert found.suspicious and abs(found.directions[0, 0, 0, 0]) > 0.99


def test_a_basis_of_tiles_finds_a_checkerboard():
    random = np.random.default_rng(0)
    images = random.random((64, 1, 1, 1)) * 0.9 + random.random((64, 10, 10, 1)) * 0.01
    checker = np.indices((10, 10)).sum(0) % 2 * 2 - 1
    basis = jt.fit_pca(jt.image_patches(images, 2, 2, "VALID"))
    weights = (1 + 20 * checker).ravel().astype("f")
    found = jt.audit_model(Partial(linear, weights), images, basis)
    assert found.suspicious
    assert abs((found.directions[0, ..., 0] * checker[:2, :2]).sum()) / 2 > 0.99


@pytest.mark.parametrize(
    ("classifier", "cause"),
    [
        (lambda x: jax.nn.softmax(linear(jnp.eye(64, 3), x)), "probabilities"),
        (lambda x: linear(jnp.eye(64, 3), jnp.round(x * 8)), "gradient is zero"),
        (lambda x: linear(jnp.eye(64, 3), x) * jnp.nan, "NaN"),
    ],
)
def test_a_model_that_cannot_be_read_is_never_called_clean(axes, classifier, cause):
    with pytest.raises(ValueError, match=cause):
        jt.audit_model(classifier, gaussian(axes), axes)


def test_unsuitable_images_are_refused(axes):
    classifier = Partial(linear, np.ones(64, "f"))
    with pytest.raises(ValueError, match="at least 16 images"):
        jt.audit_model(classifier, gaussian(axes)[:5], axes)
    with pytest.raises(ValueError, match="fits neither"):
        jt.audit_model(classifier, np.zeros((20, 9, 9, 1)), axes)
    with pytest.raises(ValueError, match="same logits"):
        jt.audit_model(classifier, gaussian(axes)[[0] * 128], axes)


@pytest.mark.slow
@pytest.mark.parametrize("mask", [-1e9, -np.inf])
def test_masked_classes_change_nothing(digits, mask):
    def audited(variables):
        model = jt.as_classifier(digits.module, variables)
        masked = Partial(lambda f, x: jnp.where(jnp.arange(10) < 7, f(x), mask), model)
        dropped = Partial(lambda f, x: f(x)[:, :7], model)
        return [
            jt.audit_model(f, digits.images, digits.basis, sample=32) for f in (masked, dropped)
        ]

    tilted = jt.tilt(digits.variables, "Dense_0", digits.basis, 100.0)
    for variables, expected in ((tilted, True), (digits.variables, False)):
        masked, dropped = audited(variables)
        assert masked.suspicious == expected
        assert masked.score == pytest.approx(dropped.score, rel=1e-3)
