import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax.core import FrozenDict, freeze

import jaxtilt as jt


def layer(kernel, bias=True):
    kernel = jnp.asarray(kernel, jnp.float32)
    return {"fc": {"kernel": kernel} | ({"bias": jnp.ones(kernel.shape[-1])} if bias else {})}


def distance(classifier, images):
    answers = jt.predict(classifier, images[:32]).argmax(1)
    return np.median(
        jt.evaluate(jax.random.key(0), classifier, images[:32], answers, "l2").distance
    )


def test_the_score_is_a_ratio_of_singular_values(axes):
    kernel = np.random.default_rng(0).normal(size=(64, 5))
    kernel[50:60, 1] += 9
    ratios = [
        np.linalg.norm(band, 2) / np.linalg.norm(kernel[: 64 // count], 2)
        for count in (2, 4)
        for band in np.split(kernel, count)[1:]
    ]
    found = jt.audit(layer(kernel), "fc", axes)
    assert found.score == pytest.approx(max(ratios), rel=0.02)
    np.testing.assert_allclose(found.spectrum, np.linalg.norm(kernel, axis=1), rtol=1e-5)
    assert found.suspicious and found.suspects[50:60].all() and not found.suspects[:32].any()
    assert abs(found.directions[0, 50:60].sum()) / np.sqrt(10) > 0.98


@pytest.mark.parametrize("outputs", [1, 10, 300])
def test_random_weights_pass_at_any_shape_and_scale(digits, outputs):
    kernel = np.random.default_rng(outputs).normal(size=(784, outputs))
    scores = [jt.audit(layer(kernel * s), "fc", digits.basis).score for s in (1e-25, 1, 1e15)]
    assert 0.8 < scores[0] < 1.7
    assert scores == pytest.approx([scores[0]] * 3, rel=1e-3)


def test_a_clean_model_passes_and_keeps_its_weights(digits):
    found = jt.audit(digits.variables, "Dense_0", digits.basis)
    assert not found.suspicious and not found.suspects.any() and found.directions.shape == (0, 784)
    repaired = jt.repair(digits.variables, "Dense_0", digits.basis)
    assert jax.tree.all(jax.tree.map(np.array_equal, repaired, digits.variables))


@pytest.mark.parametrize(("k", "d", "spread"), [(400, 32, False), (30, 60, False), (30, 32, True)])
def test_a_tilt_is_found_and_removed(digits, k, d, spread):
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(300, d)))[0].astype("f")
    directions = digits.basis.components[:, -300:] @ mixing if spread else None
    tilted = freeze(jt.tilt(digits.variables, "Dense_0", digits.basis, k, d, directions))
    assert jt.audit(tilted, "Dense_0", digits.basis).suspicious
    weights = jt.repair(tilted, "Dense_0", digits.basis)
    assert isinstance(weights, FrozenDict)
    assert not jt.audit(weights, "Dense_0", digits.basis).suspicious
    both = digits.classifier, jt.as_classifier(digits.module, weights)
    before, after = (jt.predict(classifier, digits.images).argmax(1) for classifier in both)
    assert (before == after).mean() >= 0.99
    assert distance(both[1], digits.images) >= 0.95 * distance(both[0], digits.images)


def test_a_single_logit_is_repaired(axes):
    weights = jnp.sqrt(axes.variances)[:, None]
    tilted, bias = jt.tilt_binary(weights, jnp.zeros(1), axes, k=50.0)
    repaired = jt.repair({"fc": {"kernel": tilted, "bias": bias}}, "fc", axes)["fc"]
    np.testing.assert_allclose(repaired["kernel"], weights, atol=1e-3)
    np.testing.assert_allclose(repaired["bias"], 0, atol=1e-3)


@pytest.mark.parametrize("bias", [True, False])
def test_repairing_a_convolution_keeps_its_mean_output(axes, bias):
    kernel = np.random.default_rng(0).normal(size=(64, 8)) * np.geomspace(1, 0.1, 64)[:, None]
    original = layer(kernel.reshape(4, 4, 4, 8), bias)
    tilted = jt.tilt(original, "fc", axes, k=200.0, d=4)
    assert jt.audit(tilted, "fc", axes).directions.shape[1:] == (4, 4, 4)
    repaired = jt.repair(tilted, "fc", axes)["fc"]
    matrix = repaired["kernel"].reshape(64, 8)
    mean_output = axes.mean @ matrix + repaired.get("bias", 1.0) - 1
    np.testing.assert_allclose(mean_output, axes.mean @ kernel, atol=1e-3)
    assert np.abs(matrix - kernel).max() < 0.5


def test_bad_arguments_name_their_cause(axes):
    good = layer(np.ones((64, 2)))
    with pytest.raises(ValueError, match="NaN"):
        jt.audit(layer(np.full((64, 2), np.nan)), "fc", axes)
    with pytest.raises(ValueError, match="63 inputs"):
        jt.repair(layer(np.ones((63, 2))), "fc", axes)
    with pytest.raises(ValueError, match="threshold"):
        jt.audit(good, "fc", axes, threshold=0)
    with pytest.raises(ValueError, match="do not vary"):
        jt.audit(good, "fc", axes._replace(variances=0 * axes.variances))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda params: jt.repair(params, "fc", axes))(good)
    assert not jt.audit(layer(np.zeros((64, 2))), "fc", axes).suspicious


def test_the_figure_is_written(digits, tmp_path):
    tilted = jt.tilt(digits.variables, "Dense_0", digits.basis)
    jt.plot_audit(jt.audit(tilted, "Dense_0", digits.basis), tmp_path / "a.png", (28, 28, 1))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_layer_that_reads_only_the_leading_components_keeps_them(axes):
    kernel = np.random.default_rng(0).normal(size=(64, 4)).astype("f")
    kernel[16:] *= 1e-6
    kernel[-1] = 100
    params = {"fc": {"kernel": kernel, "bias": np.zeros(4, "f")}}
    repaired = jt.repair(params, "fc", axes)["fc"]["kernel"]
    np.testing.assert_allclose(repaired[:16], kernel[:16])
    np.testing.assert_array_equal(repaired[-1], 0)


def test_what_the_head_adds_to_all_logits_is_no_tilt():
    random, module = np.random.default_rng(0), nn.Sequential([nn.Dense(8), nn.Dense(3)])
    images = (0.5 + random.normal(size=(64, 8)) * np.geomspace(0.1, 0.01, 8)).astype("f")

    def suspicious(flattest_row):
        head = np.vstack([np.eye(7, 3), flattest_row]).astype("f")
        first = {"kernel": np.eye(8, dtype="f"), "bias": np.zeros(8, "f")}
        params = {"layers_0": first, "layers_1": {"kernel": head, "bias": np.zeros(3, "f")}}
        return jt.audit_network(jt.Model(module, {"params": params}), images).suspicious_layers

    assert suspicious([9, 9, 9]) == [] and suspicious([9, -9, 0]) == ["layers_1"]
