"""With few images an audit finds the tilt or says that it cannot tell."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxtilt as jt
from jaxtilt.auditing.coverage import Coverage


def linear(weights, images):
    return (images.reshape(len(images), -1) - 0.5) @ weights


def draws(count, seed=0):
    """Images of 64 independent pixels, whose deviations fall from the first to the last."""
    noise = np.random.default_rng(seed).uniform(-1, 1, (count, 64)) * np.geomspace(0.5, 0.01, 64)
    return (0.5 + noise).astype("f").reshape(-1, 8, 8, 1)


@pytest.fixture(scope="module")
def few(digits):
    return jt.fit_pca(digits.images[-32:])


def test_unseen_components_follow_the_tapered_covariance():
    rows = draws(8).reshape(8, 64)
    basis = jt.fit_pca(rows)
    components = np.asarray(basis.components, float)
    np.testing.assert_allclose(components.T @ components, np.eye(64), atol=1e-5)
    assert (np.asarray(basis.variances) > 0).tolist() == [True] * 7 + [False] * 57
    tapered = np.cov(rows.T) * np.corrcoef(rows.T) ** 4
    within = components[:, 7:].T @ tapered @ components[:, 7:]
    np.testing.assert_allclose(within, np.diag(np.linalg.eigvalsh(within)[::-1]), atol=1e-6)


def test_repeated_images_count_once_and_a_fading_spectrum_is_ample(axes):
    coverage = Coverage.of(jt.fit_pca(np.tile(draws(8), (20, 1, 1, 1))))
    assert (coverage.seen, coverage.ample) == (7, False)
    assert Coverage.of(axes._replace(variances=np.geomspace(1, 1e-20, 64))).ample


@pytest.mark.slow
@pytest.mark.parametrize(("k", "d"), [(400.0, 32), (20.0, 8)])
def test_32_images_find_a_tilt_and_raise_no_false_alarm(digits, few, k, d):
    tilted = jt.tilt(digits.variables, "Dense_0", digits.basis, k, d)
    for weights, expected in ((tilted, True), (digits.variables, False)):
        classifier = jt.as_classifier(digits.module, weights)
        audits = jt.audit(weights, "Dense_0", few), jt.audit_model(classifier, digits.images, few)
        assert [audit.verdict == "suspicious" for audit in audits] == [expected] * 2


def test_a_basis_of_tiles_does_not_hide_a_tilt_of_the_whole_image(digits):
    tilted = jt.tilt(digits.variables, "Dense_0", digits.basis, 400.0)
    tiles = jt.fit_pca(jt.image_patches(digits.images[:48], 8, 4, "VALID"))
    classifier = jt.as_classifier(digits.module, tilted)
    assert jt.audit_model(classifier, digits.images[:48], tiles).score > 10


def test_what_cannot_be_told_is_not_clean_and_the_images_asked_for_settle_it():
    kernel = np.random.default_rng(1).normal(size=(64, 2)).astype("f")
    params, basis = {"fc": {"kernel": kernel}}, jt.fit_pca(draws(3))
    found = jt.audit(params, "fc", basis)
    assert (found.verdict, found.images_needed) == ("cannot tell", 33)
    assert "cannot tell" in repr(found)
    with pytest.raises(ValueError, match="at least 33"):
        bool(found.suspicious)
    with pytest.raises(ValueError, match="at least 33"):
        jt.repair(params, "fc", basis)
    assert jt.audit(params, "fc", jt.fit_pca(draws(33))).verdict == "passed"


def test_the_images_of_the_basis_itself_cannot_vouch_for_a_model():
    classifier, images = Partial(linear, np.ones(64, "f")), draws(20)
    found = jt.audit_model(classifier, images, jt.fit_pca(images), sample=16)
    assert (found.verdict, found.images_needed) == ("cannot tell", 33 + 16)


def test_a_tilt_that_the_gradient_does_not_show_is_not_passed(axes):
    def classifier(images):
        hidden = jnp.round(images[:, 7, 7, 0] * 255) / 255 - 0.5
        return linear(jnp.eye(64)[0], images) + 300 * hidden

    images = draws(32)
    images[:, 7, 7] = 128 / 255
    with pytest.raises(ValueError, match="more than its gradient shows"):
        jt.audit_model(classifier, images, axes, key=jax.random.key(0))
