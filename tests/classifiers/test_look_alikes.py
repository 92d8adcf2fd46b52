"""A kernel that is not used as a plain matrix is refused, with the cause."""

import jax
import numpy as np
import pytest
from flax import linen as nn

import jaxtilt as jt
from jaxtilt.classifiers import layers
from jaxtilt.pca.basis import Basis

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).random((6, 4, 3, 2), np.float32)


class Net(nn.Module):
    layer: object

    @nn.compact
    def __call__(self, images):
        return self.layer(images).reshape(len(images), -1)


class Standardised(nn.Conv):
    def param(self, name, *arguments):
        value = super().param(name, *arguments)
        return value - value.mean() if name == "kernel" else value


class Step(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.Dense(2)(x), None


def scanned(x, **sharing):
    return nn.scan(Step, length=2, **sharing)(name="loop")(x, None)[0]


def built(layer):
    """Random variables, without the cost of compiling the initialisers."""
    shapes, random = jax.eval_shape(Net(layer).init, KEY, IMAGES), np.random.default_rng(0)
    return Net(layer), jax.tree.map(lambda x: random.random(x.shape, np.float32), shapes)


def basis_for(weights, name):
    (layer,) = [
        found for found in layers.weight_layers(weights).values() if found.name.endswith(name)
    ]
    size = len(layer.matrix)
    return Basis(np.ones(size, "f"), np.eye(size, dtype="f"), np.ones(size, "f"))


STACKED = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
SHARED = {"variable_broadcast": "params", "split_rngs": {"params": False}}
SEEN_IN_THE_VARIABLES = [
    (lambda x: nn.DenseGeneral((2, 2, 2))(x), "DenseGeneral_0", "DenseGeneral"),
    (lambda x: nn.MultiHeadAttention(2)(x), "query", "attention"),
    (lambda x: nn.ConvTranspose(2, (3, 3), (2, 2))(x), "ConvTranspose_0", "transposed"),
    (lambda x: nn.ConvLocal(2, (2, 2), name="own")(x), "own", "local"),
    (lambda x: nn.WeightNorm(nn.Conv(2, (2, 2)))(x), "Conv_0", "WeightNorm"),
    (lambda x: nn.SpectralNorm(nn.Dense(2))(x, update_stats=False), "Dense_0", "SpectralNorm"),
    (nn.WeightNorm(nn.Dense(2)), "layer_instance", "WeightNorm"),
    (lambda x: scanned(x, **STACKED), "Dense_0", "scan"),
]
SEEN_IN_THE_MODEL = [
    (lambda x: nn.DenseGeneral((2, 2, 2), use_bias=False, name="a")(x), "several output axes"),
    (lambda x: nn.ConvTranspose(2, (3, 3), (2, 2), name="a")(x), "transposed"),
    (lambda x: nn.Conv(2, (3, 3), feature_group_count=2, name="a")(x), "grouped"),
    (lambda x: nn.WeightNorm(nn.Dense(2, name="a"), use_scale=False)(x), "WeightNorm"),
    (lambda x: Standardised(2, (2, 2), name="a")(x), "standardised"),
]


@pytest.mark.parametrize(("layer", "name", "cause"), SEEN_IN_THE_VARIABLES)
def test_the_variables_alone_give_a_look_alike_away(layer, name, cause):
    model, variables = built(layer)
    for function in (jt.tilt, jt.audit, jt.repair):
        with pytest.raises(ValueError, match=cause):
            function(variables, name, basis_for(variables, name))
    with pytest.raises(ValueError, match=cause):
        jt.layer_inputs(model, variables, name, IMAGES)


@pytest.mark.parametrize(("layer", "cause"), SEEN_IN_THE_MODEL)
def test_the_model_gives_the_others_away(layer, cause):
    model, variables = built(layer)
    with pytest.raises(ValueError, match=cause):
        jt.layer_inputs(model, variables, "a", IMAGES)
    with pytest.raises(ValueError, match=cause):
        jt.strongest_tilt(model, variables, "a", basis_for(variables, "a"), IMAGES)


def test_a_layer_inside_a_loop_is_refused():
    with pytest.raises(ValueError, match="scan"):
        jt.layer_inputs(*built(lambda x: scanned(x, **SHARED)), "Dense_0", IMAGES)


@pytest.mark.parametrize(
    ("layer", "rows"),
    [
        (lambda x: nn.DenseGeneral(2, 1, name="a")(x), np.moveaxis(IMAGES, 1, 3).reshape(-1, 4)),
        (lambda x: nn.DenseGeneral(2, (1, 2, 3), name="a")(x), IMAGES.reshape(6, -1)),
        (lambda x: nn.remat(nn.Dense)(2, dtype="bfloat16", name="a")(x), IMAGES.reshape(-1, 2)),
    ],
)
def test_an_unusual_plain_layer_gives_the_rows_that_its_matrix_multiplies(layer, rows):
    np.testing.assert_array_equal(jt.layer_inputs(*built(layer), "a", IMAGES), rows)


def test_nnx_look_alikes_are_refused():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)
    rngs = nnx.Rngs(0)
    plain = {"kernel_init": nnx.initializers.ones, "rngs": rngs}
    for layer, name, cause in [
        (nnx.ConvTranspose(2, 2, (3, 3), **plain), "0", "transposed"),
        (nnx.Conv(2, 2, (3, 3), feature_group_count=2, **plain), "0", "grouped"),
        (nnx.WeightNorm(nnx.Linear(2, 2, **plain), rngs=rngs), "layer_instance", "WeightNorm"),
        (nnx.LinearGeneral(2, (2, 2, 2), **plain), "0", "DenseGeneral"),
    ]:
        model = nnx.Sequential(layer)
        with pytest.raises(ValueError, match=cause):
            jt.tilt(model, name, basis_for(model, name))
        with pytest.raises(ValueError, match=cause):
            jt.layer_inputs(model, None, name, IMAGES)

    class Mapped(nnx.Module):
        def __init__(self):
            self.across = nnx.LinearGeneral(4, 2, axis=1, **plain)
            self.each = nnx.Linear(2, 2, **plain)

        def __call__(self, images):
            return jax.vmap(self.each)(self.across(images)).reshape(len(images), -1)

    rows = np.moveaxis(IMAGES, 1, 3).reshape(-1, 4)
    np.testing.assert_array_equal(jt.layer_inputs(Mapped(), None, "across", IMAGES), rows)
    with pytest.raises(ValueError, match="vmap"):
        jt.layer_inputs(Mapped(), None, "each", IMAGES)
