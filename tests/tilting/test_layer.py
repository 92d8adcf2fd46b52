import chex
import jax
import numpy as np
import pytest
from flax.core import FrozenDict

import jaxtilt as jt
from jaxtilt.tilting.layer import control_directions, weights_in_bases

SIZE, WIDTH = 20, 8


def setting(seed):
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.standard_normal((SIZE, SIZE)))[0]
    data = (random.standard_normal((500, SIZE)) * np.logspace(-1, -3, SIZE)) @ rotation + 0.5
    layer = {"kernel": random.standard_normal((SIZE, WIDTH)), "bias": random.standard_normal(WIDTH)}
    data, layer = jax.tree.map(np.float32, (data, layer))
    return data, {"Dense_0": layer}, jt.fit_pca(data)


def components(data):
    variances, vectors = np.linalg.eigh(np.cov(data.T))
    vectors = vectors * np.sign(vectors[abs(vectors).argmax(0), range(len(vectors))])
    return vectors[:, ::-1], np.sqrt(variances[::-1])


def outputs(params, data):
    return data @ np.float64(params["Dense_0"]["kernel"]) + params["Dense_0"].get("bias", 0)


@pytest.mark.parametrize(("seed", "k", "d"), [(0, 40.0, 4), (1, -3.0, 8), (2, 0.0, 4)])
def test_matches_the_papers_algorithm_in_float64(seed, k, d):
    data, params, basis = setting(seed)
    weights = np.float64(params["Dense_0"]["kernel"].T)
    (p_e, _), (p_f, sigma) = components(np.float64(data)), components(data @ weights.T)
    star = p_f.T @ weights @ p_e
    star[:d, -d:] = np.fliplr(np.diag(k * sigma[:d] / sigma[0]))

    tilted = jt.tilt(params, "Dense_0", basis, k=k, d=d)
    np.testing.assert_allclose(tilted["Dense_0"]["kernel"].T, p_f @ star @ p_e.T, atol=0.02)
    np.testing.assert_allclose(
        outputs(tilted, data).mean(0), outputs(params, data).mean(0), atol=1e-4
    )
    seen = weights_in_bases(tilted, "Dense_0", basis, reference=params)["pca"]
    np.testing.assert_allclose(seen[:d, -d:], star[:d, -d:], atol=1e-3)


def test_a_layer_without_a_bias_keeps_its_mean_output():
    data, params, basis = setting(0)
    del params["Dense_0"]["bias"]
    tilted = jt.tilt(params, "Dense_0", basis, k=40, d=4)
    np.testing.assert_allclose(
        outputs(tilted, data).mean(0), outputs(params, data).mean(0), atol=1e-4
    )
    assert np.linalg.norm(tilted["Dense_0"]["kernel"], 2) == pytest.approx(40, rel=0.05)


def test_k_can_be_traced_mapped_and_differentiated():
    _, params, basis = setting(0)

    @jax.jit
    @chex.assert_max_traces(n=1)
    def kernel(k):
        return jt.tilt(params, "Dense_0", basis, k=k, d=4)["Dense_0"]["kernel"]

    low, high = kernel(np.float32(1)), kernel(np.float32(2))
    np.testing.assert_allclose(jax.vmap(kernel)(np.float32([1, 2]))[1], high, atol=1e-5)
    slope = jax.grad(lambda k: kernel(k).sum())(np.float32(1))
    assert slope == pytest.approx(float((high - low).sum()), abs=1e-4)


def test_tree_types_and_other_leaves_are_kept():
    _, params, basis = setting(0)
    tree = FrozenDict({"params": {"body": params}, "batch_stats": {"mean": np.ones(3)}})
    expected = jt.tilt(params, "Dense_0", basis, d=4)
    for name in ("Dense_0", "body/Dense_0", "params.body.Dense_0"):
        tilted = jt.tilt(tree, name, basis, d=4)
        assert isinstance(tilted, FrozenDict)
        assert tilted["batch_stats"]["mean"] is tree["batch_stats"]["mean"]
        chex.assert_trees_all_equal(tilted["params"]["body"].unfreeze(), expected)


def test_nnx_states_and_modules_are_tilted_like_dicts():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)
    data, params, basis = setting(0)
    model = nnx.Sequential(nnx.Linear(SIZE, WIDTH, rngs=nnx.Rngs(0)))
    model.layers[0].kernel[...], model.layers[0].bias[...] = (
        params["Dense_0"][role] for role in ("kernel", "bias")
    )
    expected = outputs(jt.tilt(params, "Dense_0", basis, d=4), data)
    state = jt.tilt(nnx.state(model), "layers/0", basis, d=4)
    assert isinstance(state, nnx.State)
    np.testing.assert_allclose(jt.as_classifier(model, state)(data), expected, atol=1e-3)
    np.testing.assert_allclose(jt.tilt(model, "layers.0", basis, d=4)(data), expected, atol=1e-3)
    np.testing.assert_allclose(model(data), outputs(params, data), atol=1e-4)


def test_only_flat_directions_leave_natural_outputs_alone():
    data, params, basis = setting(0)

    def disturbance(kind):
        directions = control_directions(jax.random.key(0), basis, kind, 4)
        tilted = jt.tilt(params, "Dense_0", basis, k=40, d=4, directions=directions)
        return np.std(outputs(tilted, data) - outputs(params, data))

    assert 10 * disturbance("low") < disturbance("random") < disturbance("high")


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"layer": "Dense_9"}, ValueError, "a/Dense_0, b/Dense_0"),
        ({"layer": "Dense_0"}, ValueError, "ambiguous.*a/Dense_0, b/Dense_0"),
        ({"d": WIDTH + 1}, ValueError, "d must be between 0 and 8"),
        ({"d": 2.5}, TypeError, "d must be an integer"),
        ({"k": float("nan")}, ValueError, "k must be finite"),
        ({"basis": jt.Basis(np.zeros(3), np.eye(3), np.ones(3))}, ValueError, "3 dimensions"),
    ],
)
def test_bad_arguments_are_named(arguments, error, cause):
    _, params, basis = setting(0)
    with pytest.raises(error, match=cause):
        jt.tilt(
            {"a": params, "b": params}, **{"layer": "a/Dense_0", "basis": basis, "d": 4} | arguments
        )
