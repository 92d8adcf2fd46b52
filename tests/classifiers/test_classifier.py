import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.special import softmax

import jaxtilt as jt
from jaxtilt.core.images import as_float

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (301, 3, 3), np.uint8)
WEIGHTS = RANDOM.standard_normal((9, 4)).astype(np.float32)
LOGITS = IMAGES.reshape(-1, 9) / 255 @ WEIGHTS


def linear(weights, images):
    return images.reshape(len(images), -1) @ weights


def test_bytes_become_exactly_the_floats_that_numpy_gives():
    levels = np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(jax.jit(as_float)(levels), levels / np.float32(255))


@pytest.mark.parametrize(
    "form",
    [np.asarray, jax.numpy.asarray, np.asfortranarray, lambda x: x / 255, lambda x: x[..., None]],
)
def test_predict_takes_arrays_as_users_have_them(form):
    np.testing.assert_allclose(
        jt.predict(Partial(linear, WEIGHTS), form(IMAGES)), LOGITS, atol=1e-5
    )


@pytest.mark.parametrize("columns", [0, slice(1)])
def test_a_single_logit_is_the_second_of_two(columns):
    logits = jt.predict(Partial(linear, WEIGHTS[:, columns]), IMAGES)
    np.testing.assert_allclose(logits, np.stack([0 * LOGITS[:, 0], LOGITS[:, 0]], 1), atol=1e-5)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_calibration_sets_the_median_confidence_and_keeps_predictions(scale):
    model = Partial(linear, WEIGHTS * np.float32(scale))
    for calibrate in (jt.calibrate, jax.jit(jt.calibrate)):
        logits = jt.predict(calibrate(model, IMAGES), IMAGES)
        assert np.median(softmax(logits, 1).max(1)) == pytest.approx(0.95, abs=1e-4)
        np.testing.assert_array_equal(logits.argmax(1), LOGITS.argmax(1))


def test_calibration_names_models_that_it_cannot_help():
    with pytest.raises(ValueError, match="probabilities"):
        jt.calibrate(lambda x: jax.nn.softmax(linear(WEIGHTS, x)), IMAGES)
    with pytest.raises(ValueError, match="no temperature"):
        jt.calibrate(Partial(linear, 0 * WEIGHTS), IMAGES)


def test_new_weights_compile_nothing():
    call = jax.jit(chex.assert_max_traces(lambda classifier: classifier(IMAGES), n=1))
    results = []
    for seed in range(2):
        model = jt.models.MLP(hidden=[4])
        variables = model.init(jax.random.key(seed), IMAGES / 255)
        results.append(call(jt.as_classifier(model, variables["params"] if seed else variables)))
    assert not np.allclose(*results)


def test_an_nnx_model_is_evaluated_without_dropout_and_left_in_training_mode():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)
    dense, dropout = nnx.Linear(9, 4, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(1))
    rows = np.float32(IMAGES.reshape(-1, 9) / 255)
    logits = jt.predict(jt.as_classifier(nnx.Sequential(dense, dropout)), rows)
    np.testing.assert_allclose(logits, dense(rows), atol=1e-5)
    assert not dropout.deterministic


def test_a_randomised_model_needs_a_key_and_draws_afresh_for_every_batch():
    noise = jt.randomized(lambda key, x: jax.random.normal(key, (len(x), 2)))
    assert len(np.unique(jt.predict(noise, IMAGES, jax.random.key(0)))) == 2 * len(IMAGES)
    with pytest.raises(TypeError, match="needs a key"):
        jt.predict(noise, IMAGES)


def test_importing_the_library_is_light_and_changes_no_setting():
    program = (
        "import sys, jax; before = dict(jax.config.values); import jaxtilt as jt\n"
        "[getattr(jt, name) for name in jt.__all__]\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())\n"
        "assert not {'hydra', 'matplotlib', 'tensorflow_datasets', 'flax.nnx'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
