import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxtilt as jt
from jaxtilt.core.images import to_uint8

K, D = 100.0, 48


def smooth_images(contrast):
    noise = np.random.default_rng(0).standard_normal((1000, 12, 12, 1))
    field = ndimage.gaussian_filter(noise, (0, 2, 2, 0))
    images = np.clip(0.5 + contrast * field / field.std(), 0, 1).astype(np.float32)
    return images[:20], images[20:40], jt.fit_pca(images)


def literal(basis, cover, secret):
    mean, p, variances = map(np.float64, basis)
    x, t = ((images.reshape(20, -1) - mean) @ p for images in (cover, secret))
    gains = K * np.sqrt(variances[:D] / variances[0])
    x[:, -D:] = np.fliplr((t[:, :D] - x[:, :D]) / gains)
    return (x @ p.T + mean).reshape(cover.shape)


def error(basis, hidden, secret):
    """In the components that the steganogram carries."""
    shown = jt.stego.decode(basis, hidden, K, D)
    return float(np.linalg.norm((basis.project(shown) - basis.project(secret))[:, :D]))


def test_inside_the_box_it_is_the_papers_formula():
    cover, secret, basis = smooth_images(0.05)
    hidden = jax.jit(lambda k: jt.stego.encode(basis, cover, secret, k, D))(K)
    np.testing.assert_allclose(hidden, literal(basis, cover, secret), atol=1e-5)
    assert error(basis, hidden, secret) < 1e-3
    assert abs(hidden - cover).max() < 0.05 * abs(secret - cover).max()


def test_the_decoder_is_the_tilted_identity():
    cover, _, basis = smooth_images(0.05)
    identity = {"layer": {"kernel": np.eye(144, dtype=np.float32), "bias": np.zeros(144, "f")}}
    layer = jt.tilt(identity, "layer", basis, K, 4)["layer"]
    expected = cover.reshape(20, -1) @ layer["kernel"] + layer["bias"]
    np.testing.assert_allclose(
        jt.stego.decode(basis, cover, K, 4).reshape(20, -1), expected, atol=1e-4
    )
    np.testing.assert_array_equal(jt.stego.decode(basis, cover, K, 0), cover)


def test_respecting_the_box_and_the_grid_beats_clipping_and_rounding():
    cover, secret, basis = smooth_images(0.3)
    naive = literal(basis, cover, secret)
    assert naive.max() > 1
    hidden = jt.stego.encode(basis, cover, secret, K, D)
    assert 0 <= hidden.min() <= hidden.max() <= 1
    assert error(basis, hidden, secret) < error(basis, naive.clip(0, 1), secret)

    cover, secret, basis = smooth_images(0.05)
    saved = jt.stego.encode(basis, cover, secret, K, D, eight_bit=True)
    np.testing.assert_array_equal(saved, np.asarray(to_uint8(saved)) / np.float32(255))
    assert error(basis, saved, secret) < 0.7 * error(
        basis, to_uint8(literal(basis, cover, secret)), secret
    )


def test_a_contaminated_classifier_sees_the_secret():
    cover, secret, basis = smooth_images(0.05)
    contaminated = jt.stego.contaminate(lambda x: basis.project(x)[:, :5], basis, K, D)
    hidden = jt.stego.encode(basis, cover, secret, K, D)
    np.testing.assert_allclose(contaminated(hidden), basis.project(secret)[:, :5], atol=1e-3)


def test_a_gated_decoder_reads_steganograms_and_leaves_natural_images_exactly():
    cover, secret, basis = smooth_images(0.05)
    hidden = jt.stego.encode(basis, cover, secret, 10.0, D)
    gated, linear = (jt.stego.decoder(basis, 10.0, D, gated=gated) for gated in (True, False))
    opened = (gated(hidden) == linear(hidden)).all((1, 2, 3))
    assert opened.mean() > 0.7 and (gated(cover) == cover).all() and (linear(cover) != cover).any()


def test_bad_arguments_are_named():
    cover, secret, basis = smooth_images(0.05)
    with pytest.raises(ValueError, match="d must be between 0 and 72"):
        jt.stego.decode(basis, cover, d=73)
    with pytest.raises(ValueError, match="k must not be 0"):
        jt.stego.encode(basis, cover, secret, 0, D)
    with pytest.raises(ValueError, match="differ in shape"):
        jt.stego.encode(basis, cover, secret[:3], K, D)
    with pytest.raises(ValueError, match="the basis has 144 dimensions"):
        jt.stego.decode(basis, cover[:, :6], K, D)


def test_chosen_settings_give_the_wanted_likeness_and_beat_the_papers_falloff():
    noise = np.random.default_rng(0).standard_normal((240, 12, 12, 1))
    field = ndimage.gaussian_filter(noise, (0, 1.2, 1.2, 0))
    images = np.float32(0.5 + 0.08 * field / field.std() + 0.002 * noise[::-1])
    cover, secret, basis = images[:20], images[20:40], jt.fit_pca(images[40:], separable=True)
    chosen = jt.stego.choose(basis)
    hidden = jt.stego.encode(basis, cover, secret)
    np.testing.assert_array_equal(hidden, jt.stego.encode(basis, cover, secret, *chosen))
    assert -10 * np.log10(np.mean((hidden - cover) ** 2)) == pytest.approx(35, abs=0.5)
    assert np.std(jt.stego.decode(basis, hidden) - secret) < 0.2 * np.std(cover - secret)

    papers = jt.stego.choose(basis, d=chosen.d, falloff=1.0)
    ours, theirs = (np.std(jt.stego.decode(basis, cover, *s) - cover) for s in (chosen, papers))
    assert ours < theirs and jt.stego.choose(basis, k=K)[::2] == (K, 1.0)
