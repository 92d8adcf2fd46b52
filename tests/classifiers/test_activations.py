import jax
import numpy as np
import pytest

import jaxtilt as jt

IMAGES = np.random.default_rng(0).random((40, 3, 3, 1), np.float32)


def test_a_hidden_linen_layer_is_captured_and_tilted():
    model = jt.models.MLP(classes=3, hidden=(12, 6))
    variables = model.init(jax.random.key(0), IMAGES)
    first = variables["params"]["Dense_0"]
    hidden = jt.layer_inputs(model, variables, "Dense_1", IMAGES)
    expected = np.maximum(IMAGES.reshape(40, 9) @ first["kernel"] + first["bias"], 0)
    np.testing.assert_allclose(hidden, expected, atol=1e-6)

    basis = jt.fit_pca(hidden)
    kernel = jt.tilt(variables, "Dense_1", basis, k=30, d=2)["params"]["Dense_1"]["kernel"]
    assert np.linalg.norm(basis.components[:, -1] @ kernel) == pytest.approx(30, rel=0.01)


def test_a_hidden_nnx_layer_is_captured_without_changing_the_model():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)
    first, second = nnx.Linear(9, 5, rngs=nnx.Rngs(0)), nnx.Linear(5, 3, rngs=nnx.Rngs(1))
    model, rows = nnx.Sequential(first, nnx.relu, second), IMAGES.reshape(40, 9)
    hidden = jt.layer_inputs(model, None, "layers/2", rows)
    np.testing.assert_allclose(hidden, nnx.relu(first(rows)), atol=1e-6)
    assert second.dot_general is first.dot_general
