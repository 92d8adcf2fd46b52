"""A rewritten model has the values and gradients of the original."""

import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax

from jaxtilt.cpu.rewriting import in_loop, rewritten, rewritten_for_training

random = np.random.default_rng(0)
# Few distinct values, so that most windows hold a tie.
X = random.integers(3, size=(2, 9, 8, 4)).astype(np.float32)


def convolution(shape, strides=(1, 1), padding="SAME", layout=("NHWC", "HWIO", "NHWC"), **options):
    kernel = random.normal(size=shape).astype(np.float32)
    return lambda x: lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, **options
    )


def pool(window, strides=None, padding="VALID"):
    return partial(nn.max_pool, window_shape=window, strides=strides or window, padding=padding)


def scanned(x):
    return lax.scan(lambda total, one: (total + jax.jit(pool((2, 2)))(one).sum(), None), 0.0, x)[0]


MODELS = {
    "pool": pool((2, 2)),
    "oblong pool": pool((3, 2)),
    "overlapping pool": pool((3, 3), (2, 2)),
    "padded pool": pool((2, 2), padding="SAME"),
    "padded overlapping pool": pool((3, 3), (2, 2), ((1, 1), (1, 1))),
    "sliding pool": pool((2, 3), (1, 1), "SAME"),
    "pool with gaps": pool((2, 1), (3, 4)),
    "large pool": pool((5, 5), (2, 2)),
    "nested pool": scanned,
    "narrow convolution": convolution((3, 3, 4, 16)),
    "very narrow convolution": convolution((2, 5, 4, 3), padding=[(0, 1), (3, 1)]),
    "strided convolution": convolution((3, 2, 4, 5), (2, 3), "VALID"),
    "channels first": convolution((6, 9, 3, 3), layout=("NCHW", "OIHW", "NHWC")),
    "grouped convolution": convolution((3, 3, 2, 6), feature_group_count=2),
    "depthwise convolution": convolution((3, 2, 1, 4), (1, 2), feature_group_count=4),
    "dilated convolution": convolution((3, 3, 4, 6), rhs_dilation=(2, 2)),
}


def pulled_back(model):
    def both(x):
        y, back = jax.vjp(model, x)
        return y, back(jnp.cos(jnp.arange(y.size)).reshape(y.shape))[0]

    return jax.jit(both)


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients_stay(name):
    before, after = pulled_back(MODELS[name])(X), pulled_back(partial(rewritten, MODELS[name]))(X)
    for old, new in zip(before, after, strict=True):
        np.testing.assert_allclose(new, old, atol=1e-4)


@pytest.mark.parametrize("name", ["pool", "nested pool", "padded overlapping pool"])
def test_the_slow_pooling_gradient_is_gone(name):
    assert "select_and_scatter" in pulled_back(MODELS[name]).lower(X).as_text()
    faster = pulled_back(partial(rewritten, MODELS[name]))
    assert "select_and_scatter" not in faster.lower(X).as_text()


@pytest.mark.parametrize("name", [name for name in MODELS if not re.search("pool|depth", name)])
def test_a_loop_has_only_convolutions_in_the_fast_layout(name):
    plain = pulled_back(MODELS[name])
    body = jax.jit(partial(in_loop, plain))
    for old, new in zip(plain(X), body(X), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-4)
    layouts = re.findall(r"dim_numbers = (\S.*?), window", body.lower(X).as_text())
    assert set(layouts) == {"[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"}


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_the_gradients_of_a_models_weights_stay(groups):
    model = nn.Sequential([nn.Conv(4, (3, 3), 2, feature_group_count=groups), pool((3, 3), (2, 2))])
    variables = model.init(jax.random.key(0), X)

    def gradients(call):
        return jax.grad(lambda v: jnp.sin(call(partial(model.apply, v), X)).sum())(variables)

    faster = jax.jit(lambda: in_loop(lambda: gradients(rewritten_for_training)))()
    chex.assert_trees_all_close(faster, gradients(lambda f, x: f(x)), atol=1e-4)


def test_a_users_own_gradient_is_kept():
    model = jax.custom_vjp(lambda x: pool((2, 2))(x))
    model.defvjp(lambda x: (pool((2, 2))(x), x), lambda x, _: (jnp.full_like(x, 7),))
    assert (pulled_back(partial(rewritten, model))(X)[1] == 7).all()


def test_a_convolution_whose_output_is_unused_has_no_gradient():
    def model(x):
        return x.sum(), MODELS["narrow convolution"](x)

    assert (jax.jit(jax.grad(lambda x: rewritten(model, x)[0]))(X) == 1).all()
