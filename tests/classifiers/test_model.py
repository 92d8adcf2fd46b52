import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import jaxtilt as jt
from jaxtilt import store

KEY, SHAPE = jax.random.key(0), (4, 4, 2)
IMAGES = np.random.default_rng(0).random((8, *SHAPE), np.float32)


class Body(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, (3, 3), name="z_first")(x)
        return nn.Conv(4, (3, 3), feature_group_count=2, name="grouped")(x)


class Net(nn.Module):
    """Its layers' names are in the opposite of their order."""

    width: int = 5

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train)(nn.remat(Body)(name="body")(x))
        x = nn.Dense(self.width, name="b")(x.reshape(len(x), -1))
        return nn.Dense(3, name="a")(nn.Dropout(0.5, deterministic=not train)(x))


@pytest.fixture(scope="module")
def linen():
    return jt.Model(Net(), jax.jit(Net().init, static_argnums=2)(KEY, IMAGES, False), "xyz", SHAPE)


@pytest.fixture
def nnx_net():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def build(seed, width=5):
        rngs = nnx.Rngs(seed)
        first, last = nnx.Linear(32, width, rngs=rngs), nnx.Linear(width, 3, rngs=rngs)
        dropout = nnx.Dropout(0.5, rngs=rngs)
        return nnx.Sequential(lambda x: x.reshape(len(x), -1), first, dropout, last)

    return build


def test_layers_run_from_the_input_on(linen):
    assert linen.layers == ("body/z_first", "body/grouped", "b", "a")
    with pytest.raises(ValueError, match="image_shape"):
        _ = linen.classifier.layers


def test_a_model_is_a_classifier_and_a_pytree(linen):
    expected = Net().apply(linen.variables, IMAGES, train=False)
    np.testing.assert_allclose(jt.predict(linen, IMAGES), expected, atol=1e-5)
    stacked = jax.tree.map(lambda x: jnp.stack([x, 0 * x]), linen)
    both = jax.jit(jax.vmap(lambda model: model(IMAGES)))(stacked)
    np.testing.assert_allclose(both, [expected, 0 * expected], atol=1e-5)
    last = linen.layer("a")
    inputs = linen.layer_inputs("a", IMAGES)
    np.testing.assert_allclose(inputs @ last.kernel + last.bias, expected, atol=1e-5)


def test_a_bundled_model_without_class_names_opens_again(tmp_path):
    module = jt.models.MLP(classes=3, hidden=(4,))
    model = jt.Model(module, module.init(KEY, IMAGES))
    model.save(tmp_path / "model.safetensors")
    loaded = jt.load_model(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded(IMAGES), model(IMAGES))


def test_an_own_module_is_saved_and_loaded_with_the_module(linen, tmp_path):
    linen.save(path := tmp_path / "mine.safetensors")
    loaded = jt.load_model(path, module=Net())
    assert (loaded.classes, loaded.image_shape) == (("x", "y", "z"), SHAPE)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, linen.variables)
    with pytest.raises(ValueError, match=r"mine\.safetensors.*module=Net\(\)"):
        jt.load_model(path)
    with pytest.raises(ValueError, match=r"into Net.*\(64, 6\)"):
        jt.load_model(path, module=Net(width=6))
    with pytest.raises(ValueError, match="for imported models"):
        jt.load_model(path, module=Net(), mean=0.5)
    with pytest.raises(ValueError, match="only a model that was imported"):
        linen.save(tmp_path / "mine.onnx")


def test_a_file_cannot_name_code_to_run(linen, tmp_path):
    notes = {"model": {"name": "mlp", "_target_": "os.getcwd"}, "classes": [], "image_shape": []}
    store.save(tmp_path / "model.safetensors", "model", linen.variables, notes)
    with pytest.raises(ValueError, match=r"cannot load.*_target_"):
        jt.load_model(tmp_path)


def test_an_nnx_module_is_a_model_too(nnx_net, tmp_path):
    net = nnx_net(0)
    model = jt.Model(net, image_shape=SHAPE)
    assert model.layers == ("layers/1", "layers/3")
    rows = IMAGES.reshape(8, -1)
    np.testing.assert_allclose(model(IMAGES), net.layers[3](net.layers[1](rows)), atol=1e-6)
    tilted = jt.tilt(model.variables, model.layers[0], jt.fit_pca(IMAGES), k=5.0, d=2)
    dataclasses.replace(model, variables=tilted).save(path := tmp_path / "mine.safetensors")
    loaded = jt.load_model(path, module=nnx_net(1))
    np.testing.assert_array_equal(loaded(1 - IMAGES), jt.as_classifier(net, tilted)(1 - IMAGES))
    with pytest.raises(ValueError, match=r"layers/1/bias.*\(5,\).*\(6,\)"):
        jt.load_model(path, module=nnx_net(1, width=6))


def test_the_sets_of_weights_of_version_0_1_open(linen, nnx_net, tmp_path):
    """They held Linen's variables, or the whole NNX module without its keys, and no notes."""
    net = nnx_net(0)
    numeric = jax.tree.map(lambda x: None if x.dtype == KEY.dtype else x, net)
    for weights, module, original in ((linen.variables, Net(), linen), (numeric, nnx_net(1), net)):
        store.save(path := tmp_path / "repaired.safetensors", "set of weights", weights)
        loaded = jt.load_classifier(path, module=module)
        np.testing.assert_array_equal(loaded(IMAGES), jt.as_classifier(original)(IMAGES))


def test_an_audit_leaves_out_the_layers_that_it_cannot_read():
    module = nn.Sequential(
        [
            nn.Conv(4, (1, 1), feature_group_count=2),
            nn.ConvTranspose(2, (1, 1)),
            lambda x: x.reshape(len(x), -1),
            nn.WeightNorm(nn.Dense(8)),
            nn.Dense(3),
        ]
    )
    model = jt.Model(module, jax.jit(module.init)(KEY, IMAGES))
    found = jt.audit_network(model, np.random.default_rng(1).random((64, *SHAPE), np.float32))
    assert list(found.layers) == ["layers_4"]
    grouped, normalised = found.left_out.values()
    assert "grouped" in grouped and "WeightNorm" in normalised
    with pytest.raises(ValueError, match="grouped"):
        jt.audit_network(model, IMAGES, layers=["layers_0"])
