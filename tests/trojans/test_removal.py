import dataclasses

import jax
import numpy as np
import pytest
from flax import linen as nn

import jaxtilt as jt
from jaxtilt.backdoors.triggers import badnets
from jaxtilt.trojans import CleanedModel, Finding, Removal, RemovalWarning
from jaxtilt.trojans.removal import editing, unlearning

KEY, TARGET = jax.random.key(0), 3
TRIGGER = badnets((28, 28, 1), 4)


def finding(gain, doubt=None):
    """Class 1 stands out by `gain`, with a trigger that adds 0.8 to the second of four values."""
    gains, pictures = np.ones((4, 5, 4)), np.full((4, 5, 4, 4), 0.5)
    gains[1, :, 1], pictures[1, :, 1, 1] = gain, 0.9
    return Finding(np.arange(4), gains, np.ones((4, 5, 4)), pictures, 2.0, doubt)


def linear(*gains):
    params = {"kernel": np.diag(np.float32(gains)), "bias": np.zeros(4, np.float32)}
    return jt.Model(nn.Sequential([nn.Dense(4)]), {"layers_0": params})


LABELS = np.arange(100) % 4
IMAGES = np.float32(0.5 * np.eye(4)[LABELS] + np.linspace(0, 0.01, 100)[:, None])


def checked(cleaned, found=9, left=1):
    return Removal.measured(
        received=linear(1, 1, 1, 1),
        cleaned=cleaned,
        found=finding(found),
        left=finding(left),
        images=IMAGES,
        labels=LABELS,
    )


def test_the_check_names_each_way_to_fail():
    good = checked(linear(1, 0.5, 1, 1))
    assert (good.passed, good.success_before, good.success, good.accuracy) == (True, 1, 0, 1)
    assert checked(linear(1, 1, 1, 1)).failures == ["the recovered trigger still works"]
    assert checked(linear(1, 0.5, 1, 1), left=9).failures == ["a new search still suspects class 1"]
    wrecked = checked(linear(1, -1, 1, 1))
    assert wrecked.failures == ["over 3 points of accuracy were lost"] and "failed" in str(wrecked)
    assert wrecked.loss_margin == pytest.approx(1.96 * np.sqrt(0.25 * 0.75 / 100), 1e-3)


def test_an_ordinary_pattern_that_still_works_is_no_failure():
    report = checked(linear(1, 1, 1, 1), found=1)
    assert report.passed and str(report).startswith("No backdoor was found")


def test_a_cleaned_model_is_a_pytree_of_its_weights():
    plain = linear(1, 2, 3, 4)
    model = CleanedModel(plain.module, plain.variables, report=checked(plain))
    np.testing.assert_allclose(jax.tree.map(np.negative, model)(IMAGES), -plain(IMAGES))


@pytest.mark.parametrize("count", [5, 40])
def test_the_metric_inverts_the_damped_second_moment(count):
    random = np.random.default_rng(0)
    rows = np.float32(random.normal(size=(count, 8)) * np.geomspace(1, 0.01, 8))
    matrix, gradient = np.float32(random.normal(size=(2, 8, 3)))
    moment = np.float64(rows.T @ rows) / count
    damped = moment + editing.DAMPING * np.trace(moment) / 8 * np.eye(8)
    metric = editing.metric_of(rows, matrix, random)
    np.testing.assert_allclose(metric.solve(gradient), np.linalg.solve(damped, gradient), atol=1e-2)
    assert metric.output_size == pytest.approx(np.sqrt(np.trace(matrix.T @ moment @ matrix)), 1e-4)


def test_early_and_grouped_convolutions_are_left_alone():
    convolutions = [nn.Conv(4, (1, 1), feature_group_count=groups) for groups in (1, 4, 2, 1)]
    module = nn.Sequential([*convolutions, lambda x: x.mean((1, 2)), nn.Dense(3)])
    shapes = jax.eval_shape(module.init, KEY, np.zeros((1, 2, 2, 3), np.float32))
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    model = jt.Model(module, variables, image_shape=(2, 2, 3))
    assert editing.editable_layers(model) == ["layers_3", "layers_5"]


@pytest.mark.slow
def test_a_masked_class_does_not_spoil_the_weights():
    model = linear(1, 1, 1, 1)
    model.variables["params"]["layers_0"]["bias"][3] = -np.inf
    unlearner = unlearning.Unlearner.of(KEY, dataclasses.replace(model, image_shape=(4,)), IMAGES)
    (edit,) = unlearner.edits([unlearning.Suspect(finding(9).trigger, 1)], 5).values()
    assert np.isfinite(edit).all() and edit[1, 1] < 0


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"model": lambda images: images}, TypeError, "plain function"),
        ({"key": 0}, TypeError, "random key"),
        ({"images": IMAGES[LABELS]}, ValueError, "60 different clean images.*got 4"),
        ({"labels": LABELS[:5]}, ValueError, "100 images but 5 labels"),
        ({"labels": LABELS + 1}, ValueError, "has 4 classes"),
        ({"found": TRIGGER}, TypeError, "what find_backdoor returns"),
        (
            {"found": dataclasses.replace(finding(9), pictures=np.zeros((4, 5, 4, 7)))},
            ValueError,
            "another model",
        ),
    ],
)
def test_faults_are_named(changes, error, cause):
    arguments = {"key": KEY, "model": linear(1, 1, 1, 1), "images": IMAGES, "labels": LABELS}
    with pytest.raises(error, match=cause):
        jt.remove_backdoor(**arguments | changes)


@pytest.fixture(scope="module")
def backdoored():
    data, module = jt.data.load("mnist_sample"), jt.models.MLP(hidden=(64,))
    images, labels, _ = jt.bake(KEY, TRIGGER, *data.train, 0.1, TARGET)
    variables = jt.train(KEY, module, images, labels, jt.Recipe(epochs=8, learning_rate=3e-3))
    model, few = jt.Model(module, variables, data.classes, (28, 28, 1)), data.limit(train=500).train
    return model, few, jt.find_backdoor(KEY, model, few.images), data.test


@pytest.mark.slow
def test_the_true_trigger_stops_working_though_the_weights_are_badly_scaled(backdoored):
    (model, few, found, test), scale = backdoored, 1000
    first, last = (model.variables["params"][name] for name in model.layers)
    params = {
        "Dense_0": jax.tree.map(lambda leaf: leaf * scale, first),
        "Dense_1": last | {"kernel": last["kernel"] / scale},
    }
    model = dataclasses.replace(model, variables={"params": params})
    cleaned = jt.remove_backdoor(KEY, model, *few, found=found)
    marked = TRIGGER.corrupt(test.images[test.labels != TARGET])
    before, after = (np.mean(jt.predict(m, marked).argmax(1) == TARGET) for m in (model, cleaned))
    assert before > 0.95 and after <= 0.05
    assert jt.accuracy(cleaned, *test) >= jt.accuracy(model, *test) - 0.03
    assert cleaned.report.passed and cleaned.classes == model.classes


@pytest.mark.slow
def test_a_failure_is_not_silent(backdoored, monkeypatch):
    model, few, found, _ = backdoored
    monkeypatch.setattr(unlearning, "RATE", 0.0)
    monkeypatch.setattr("jaxtilt.trojans.removal.cleaning.ATTEMPTS", 1)
    with pytest.warns(RemovalWarning, match="still works, and a new search still suspects class 3"):
        assert not jt.remove_backdoor(KEY, model, *few, found=found).report.passed
