import chex
import jax
import numpy as np
import pytest

import jaxtilt as jt
from jaxtilt import models
from jaxtilt.cpu import convolution, kernel_gradient, training, winograd

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def with_gradients(function, *arguments):
    def run(*arguments):
        output, pull = jax.vjp(function, *arguments)
        return output, pull(jax.numpy.cos(jax.numpy.arange(output.size)).reshape(output.shape))

    return jax.jit(run)(*arguments)


def plain(x, kernel, strides=(1, 1), padding="SAME"):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [
        (3, (1, 1), "VALID"),
        (3, (2, 2), ((1, 1), (1, 1))),
        (4, (3, 2), "SAME"),
        (1, (2, 2), "VALID"),
    ],
)
def test_the_loop_safe_convolution_has_the_usual_gradients(size, strides, padding):
    arguments = normal(6, 40, 33, 2), normal(size, size, 2, 3)
    ours = with_gradients(lambda x, w: convolution.convolve(x, w, strides, padding), *arguments)
    usual = with_gradients(lambda x, w: plain(x, w, strides, padding), *arguments)
    chex.assert_trees_all_close(ours, usual, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_convolutions_of_any_geometry_have_the_usual_gradients(seed, monkeypatch):
    monkeypatch.setattr(convolution, "MOST_PATCH_VALUES", 0)
    monkeypatch.setattr(convolution, "MOST_WITH_ZEROS", 0 if seed > 3 else np.inf)
    monkeypatch.setattr(kernel_gradient, "CHUNK_VALUES", 1000)
    form = training.for_training if seed % 5 < 3 else convolution.convolve
    random = np.random.default_rng(seed)
    window = tuple(random.integers(1, 5, 2).tolist())
    strides = [(1, 1), window, tuple(random.integers(1, 4, 2).tolist())][seed % 3]
    padding = (random.integers(4, size=(2, 2)) * (seed > 2)).tolist()
    inputs, outputs = [(1, 4), (3, 4), (12, 16), (9, 400)][seed % 4]
    arguments = normal(2, 11, 8, inputs), normal(*window, inputs, outputs)
    ours = with_gradients(lambda x, w: form(x, w, strides, padding), *arguments)
    usual = with_gradients(lambda x, w: plain(x, w, strides, padding), *arguments)
    chex.assert_trees_all_close(ours, usual, atol=1e-3)


def test_carlini_and_wagners_network_has_their_inputs_and_glorot_weights():
    model = jt.models.ConvNet(channels=(32,), hidden=(40,), repeats=1, carlini=True)
    images = np.random.default_rng(0).random((2, 6, 6, 3), np.float32)
    variables = jax.jit(model.init)(jax.random.key(0), images)
    fans = {"Conv_0": 9 * (3 + 32), "Dense_0": 128 + 40, "Dense_1": 40 + 10}
    for name, layer in variables["params"].items():
        assert 0.97 < np.abs(layer["kernel"]).max() / np.sqrt(6 / fans[name]) <= 1
    corner = jt.layer_inputs(model, variables, "Conv_0", images)[0]
    np.testing.assert_allclose(corner, images[0, :3, :3].ravel() - 0.5, atol=1e-6)


def test_winograd_equals_the_direct_convolution():
    arguments = normal(6, 48, 32, 3), normal(3, 3, 3, 5)
    ours = with_gradients(winograd.convolve, *arguments)
    chex.assert_trees_all_close(ours, with_gradients(plain, *arguments), atol=2e-3)


@pytest.mark.parametrize(
    ("model", "shape", "parameters"),
    [
        (models.WideResNet(depth=16, width=8), (32, 32, 3), 10_961_370),
        (models.WideResNet(depth=28, width=10), (32, 32, 3), 36_479_194),
        (models.ConvNet(), (28, 28), 312_202),
        (models.NetworkInNetwork(), (32, 32, 3), 968_394),
    ],
)
def test_models_have_their_known_sizes(model, shape, parameters):
    images = jax.ShapeDtypeStruct((2, *shape), np.float32)
    logits, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), images)
    assert logits.shape == (2, 10)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameters


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"name": "resnet"}, "one of linear"),
        ({"name": "mlp", "width": 2}, "not a setting of the mlp"),
        ({"name": "mlp", "hidden": (4, 0)}, "at least 1"),
        ({"name": "wrn", "depth": 15}, "depth must be"),
    ],
)
def test_bad_descriptions_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        models.ModelConfig(**settings)
