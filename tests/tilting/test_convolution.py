"""Tilting a convolution is tilting the dense layer that it applies to every patch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.lib.stride_tricks import sliding_window_view

import jaxtilt as jt
from jaxtilt.classifiers import activations

IMAGES = np.random.default_rng(0).random((12, 6, 6, 2), np.float32)


class Net(nn.Module):
    use_bias: bool = True
    groups: int = 1

    @nn.compact
    def __call__(self, images):
        conv = nn.Conv(4, (3, 3), 2, 1, use_bias=self.use_bias, feature_group_count=self.groups)
        return conv(2 * images - 0.3).reshape(len(images), -1)


def by_hand(images):
    padded = np.pad(2 * images - 0.3, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    return np.moveaxis(windows, 3, -1).reshape(-1, 18)


def built(**options):
    return Net(**options), Net(**options).init(jax.random.key(0), IMAGES)


def test_layer_inputs_are_the_padded_patches():
    np.testing.assert_allclose(
        jt.layer_inputs(*built(), "Conv_0", IMAGES), by_hand(IMAGES), 0, 1e-6
    )


def test_image_patches_need_no_module():
    patches = jt.image_patches(IMAGES, 3, 2, 1, before=lambda x: 2 * x - 0.3)
    np.testing.assert_allclose(patches, by_hand(IMAGES), atol=1e-6)


def test_an_nnx_convolution_gives_the_same_patches():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Twin(nnx.Module):
        def __init__(self):
            self.stem = nnx.Conv(2, 4, (3, 3), 2, padding=1, rngs=nnx.Rngs(0))

        def __call__(self, images):
            return self.stem(2 * images - 0.3).reshape(len(images), -1)

    patches = jt.layer_inputs(Twin(), None, "stem", IMAGES)
    np.testing.assert_allclose(patches, by_hand(IMAGES), atol=1e-6)


def test_many_patches_are_sampled(monkeypatch):
    monkeypatch.setattr(activations, "PATCH_VALUES", 18 * 27)
    patches = jt.layer_inputs(*built(), "Conv_0", IMAGES)
    assert 15 < len(patches) < 40
    assert abs(patches[:, None] - by_hand(IMAGES)[None]).max(2).min(1).max() < 1e-6


@pytest.mark.parametrize("use_bias", [True, False])
def test_it_equals_the_dense_tilt_and_keeps_the_mean_output(use_bias):
    model, variables = built(use_bias=use_bias)
    basis = jt.fit_pca(by_hand(IMAGES))
    tilted = jt.tilt(variables, "Conv_0", basis, k=9.0, d=3)
    dense = jax.tree.map(lambda x: x.reshape(18, 4) if x.ndim == 4 else x, variables)
    expected = jt.tilt(dense, "Conv_0", basis, k=9.0, d=3)["params"]["Conv_0"]["kernel"]
    np.testing.assert_array_equal(
        tilted["params"]["Conv_0"]["kernel"], expected.reshape(3, 3, 2, 4)
    )
    before, after = (model.apply(v, IMAGES).reshape(-1, 4) for v in (variables, tilted))
    np.testing.assert_allclose(after.mean(0), before.mean(0), atol=1e-4)
    assert jnp.abs(after - before).max() > 1


def test_grouped_convolutions_and_wrong_bases_are_refused():
    with pytest.raises(ValueError, match="grouped"):
        jt.layer_inputs(*built(groups=2), "Conv_0", IMAGES)
    with pytest.raises(ValueError, match=r"18 inputs.*layer_inputs"):
        jt.tilt(built()[1], "Conv_0", jt.fit_pca(IMAGES), d=2)
